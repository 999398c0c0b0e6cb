"""How a cell's process shares the device with other cells'. The command decides whose turn it is."""

import contextlib
import enum
from collections.abc import Callable, Iterator


class Access(enum.Enum):
    NONE = enum.auto()  # it only compiles
    SHARED = enum.auto()  # it runs kernels, and does not time them. Every request begins so.
    ALONE = enum.auto()


class Device:
    def __init__(self) -> None:
        self.ask_for: Callable[[Access], int] = lambda _: 1  # returns once it is granted
        self.access = Access.SHARED
        self.processes = 1  # of this study, when that was last asked

    def switch(self, access: Access) -> None:
        """The caller first waits for its kernels, which would otherwise run in another's turn."""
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
