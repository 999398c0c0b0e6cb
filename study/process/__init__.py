"""A target in a child process, so that a crash or a hang costs one cell."""
