"""How a cell's process shares the device with other cells'. The command decides whose turn it is."""

import contextlib
import enum
from collections.abc import Callable, Iterator

# For a moment after a process frees much device memory, kernels run up to a sixth slower.
SLOW_AFTER_FREE_S = 0.1


class Access(enum.Enum):
    NONE = enum.auto()  # the process does not use the device, as while it compiles
    SHARED = enum.auto()  # it runs kernels, but does not time them. Every request starts with this.
    ALONE = enum.auto()  # no other process of the study runs kernels


class Device:
    """This process's access to the device. `process/child.py` connects `ask_for` to the command."""

    def __init__(self) -> None:
        self.ask_for: Callable[[Access], int] = lambda _: 1  # waits for the access, and returns `processes`
        self.access = Access.SHARED
        self.processes = 1  # how many of the study's processes were on the device at the last switch

    def switch(self, access: Access) -> None:
        """Synchronize before calling this, or queued kernels would run during another process's turn."""
        if access != self.access:
            self.access, self.processes = access, self.ask_for(access)

    @contextlib.contextmanager
    def using(self, access: Access) -> Iterator[None]:
        before = self.access
        self.switch(access)
        try:
            yield
        finally:
            self.switch(before)


device = Device()
