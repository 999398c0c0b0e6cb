"""How much of the host's memory is free."""

import contextlib
from pathlib import Path

import psutil

# A container's limit, its use, and the part of that which is only cached files: in cgroups 2, then 1.
_CONTAINERS = (
    ("/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"),
    ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def free_bytes() -> int:
    """psutil sees the whole host, also from inside a container."""
    free = psutil.virtual_memory().available
    for folder, limit, used, cached in _CONTAINERS:
        with contextlib.suppress(OSError, ValueError, KeyError):  # no such limit
            details = dict(line.split() for line in Path(folder, "memory.stat").read_text().splitlines())
            room = int(Path(folder, limit).read_text()) - int(Path(folder, used).read_text())
            free = min(free, room + int(details[cached]))
    return free
