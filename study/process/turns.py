"""Whose turn it is on the device: any number of processes share it, or one has it alone."""

import threading
import time

from study.targets.sharing import SLOW_AFTER_FREE_S, Access


class Turns:
    """A readers-writer lock on the device. Waiting for `ALONE` has priority over waiting for `SHARED`."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._holders: dict[object, Access] = {}
        self._waiting_to_be_alone = 0
        self._full_speed_at = 0.0

    def switch(self, holder: object, access: Access) -> None:
        """Gives up the holder's present access, and waits until it can have the new one."""
        with self._changed:
            if self._holders.get(holder, Access.NONE) == access:
                return
            self._holders.pop(holder, None)
            self._changed.notify_all()
            if access == Access.SHARED:
                self._changed.wait_for(self._may_share)
                self._holders[holder] = access
            elif access == Access.ALONE:
                self._waiting_to_be_alone += 1
                try:
                    self._changed.wait_for(lambda: not self._holders)
                finally:
                    self._waiting_to_be_alone -= 1
                self._holders[holder] = access
        if access == Access.ALONE:
            time.sleep(max(0, self._full_speed_at - time.monotonic()))

    def holds(self, holder: object) -> bool:
        return holder in self._holders

    def memory_was_freed(self) -> None:
        self._full_speed_at = time.monotonic() + SLOW_AFTER_FREE_S

    def _may_share(self) -> bool:
        return not self._waiting_to_be_alone and Access.ALONE not in self._holders.values()
