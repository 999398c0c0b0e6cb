"""A target in a child process, so that a crash or a hang costs one cell."""

GARBAGE_THRESHOLD = 50_000  # new objects between two collections
