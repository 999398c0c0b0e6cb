"""The IR's values while a kernel runs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from study.targets.ascend_model.model.ir import Operation, Value
from study.targets.ascend_model.model.operations import meaning


class Values(dict[Value, Any]):
    """A value that steers nothing is never computed, and reads as None.

    Views of UB are computed only when asked for. They come from a few scalars, such as which half of a double
    buffer is in use, so work on them can be remembered by those scalars alone.
    """

    def __init__(self, arguments: Mapping[Value, Any]) -> None:
        super().__init__(arguments)
        self.settled = set(arguments)  # the same throughout the launch
        self._deferred: dict[Value, tuple[Operation, tuple[Value, ...], dict[tuple[Any, ...], Any]]] = {}

    def defer(self, operation: Operation) -> None:
        for result in operation.results:
            self._deferred[result] = operation, self.roots(operation.operands), {}

    def roots(self, values: Iterable[Value]) -> tuple[Value, ...]:
        """What has to be the same for these values to be the same."""
        found = (
            root
            for value in values
            for root in (self._deferred[value][1] if value in self._deferred else [value])
        )
        return tuple(root for root in dict.fromkeys(found) if root not in self.settled)

    def read(self, values: Iterable[Value]) -> tuple[Any, ...]:
        return tuple([self[value] for value in values])

    def assign(self, targets: Sequence[Value], sources: Sequence[Value]) -> None:
        if targets:
            self.update(zip(targets, self.read(sources), strict=True))

    def __missing__(self, value: Value) -> Any:
        if value not in self._deferred:
            return None
        operation, roots, seen = self._deferred[value]
        key = self.read(roots)
        if key not in seen:
            made = meaning(operation)(*self.read(operation.operands))
            seen[key] = made if len(operation.results) == 1 else made[operation.results.index(value)]
        return seen[key]
