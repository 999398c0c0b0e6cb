"""Targets and the user's code in child processes, so that a crash or a hang costs one cell."""

import os

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
GARBAGE_THRESHOLD = 50_000  # new objects between two collections
