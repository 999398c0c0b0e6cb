"""Runs targets and the user's code in child processes, so that a crash or a hang costs only one cell.

"The command" is the `ablate` process that the user started. It talks to each child through `forking.py`, and
the child answers from `child.py`. `watched.py` wraps one child in the methods of a target. `pool.py` runs
many children, one for each of a launcher's cells.
"""

import os

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
GARBAGE_THRESHOLD = 50_000  # new objects between garbage collections; Python's default slows torch's import
