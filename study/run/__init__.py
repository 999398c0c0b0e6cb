"""The steps of `ablate run`: plan, compile, gate and time."""
