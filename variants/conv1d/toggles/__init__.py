"""The built-in toggles. Each file here defines one, as `TOGGLE`, and is found by its name."""
