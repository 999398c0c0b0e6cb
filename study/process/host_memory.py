"""How much of the host's memory is free."""

import contextlib
from pathlib import Path

import psutil

# For cgroups v2 and v1: the folder, the files with a container's limit and its use, and the key in
# memory.stat for cached files, which the kernel can free.
_CGROUP_FILES = (
    ("/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"),
    ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def free_bytes() -> int:
    """psutil reports the whole host even inside a container, so the container's limit is read too."""
    free = psutil.virtual_memory().available
    for folder, limit, used, cached in _CGROUP_FILES:
        with contextlib.suppress(OSError, ValueError, KeyError):  # no such limit
            details = dict(line.split() for line in Path(folder, "memory.stat").read_text().splitlines())
            room = int(Path(folder, limit).read_text()) - int(Path(folder, used).read_text())
            free = min(free, room + int(details[cached]))
    return free
