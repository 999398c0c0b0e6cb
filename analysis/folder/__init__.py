"""The format of a run folder: what it holds, writing it, and reading it."""
