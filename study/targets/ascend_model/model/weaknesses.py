"""The model's known weaknesses: kinds of code whose estimates disagree with times measured on cards.

Each is recognized from what the compiler emitted, never from the kernel's name.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from enum import Enum

from study.targets.ascend_model.model.events import BLOCK_BYTES, Event, Transfer
from study.targets.ascend_model.model.ir import IrOperation, Kernel, Value
from study.targets.ascend_model.model.steering import touches_global_memory

# Short bursts were measured up to 6 bytes, and the kernel that we underestimate has rows of 16 bytes. From 10
# bytes on, a row is nearer to the latter by ratio.
_NARROW_ROW_BYTES = range(10, BLOCK_BYTES)
_NO_ARITHMETIC = ("broadcast", "copy", "vcast")


class Weakness(Enum):
    """Each value is the text of a caution. constants.toml says how far the weakness stretches the range."""

    WIDE_INTEGERS = (
        "this compiler works on 64-bit integers one element at a time{where}, and cards contradict that "
        "price: of two kernels like it, one ran as estimated and one 10 times faster. Use 32-bit indices "
        "where they fit"
    )
    SCATTERED_STORES = (
        "it stores single elements to scattered addresses{where}, and cards contradict that price: a kernel "
        "like it ran 3 times slower than estimated"
    )
    NARROW_ROWS = (
        "it loads a masked tile whose rows are under 32 bytes{where}, and cards contradict that price: a "
        "kernel like it ran up to 5 times slower than estimated"
    )
    NEARLY_FULL_L2 = (
        "its data nearly fills the L2 cache, and how much stays there is not known: a kernel like it ran "
        "twice as slow as estimated"
    )
    RAGGED_ROWS = (
        "it loads many rows that are no multiple of 32 bytes long{where}, and cards contradict that price: a "
        "kernel like it ran over twice as slow as estimated"
    )

    @property
    def draw(self) -> str:
        return f"weakness.{self.name.lower()}"

    def caution(self, lines: list[int]) -> str:
        where = f" (line{'s' if len(lines) > 1 else ''} {', '.join(map(str, lines))})" if lines else ""
        return f"The estimate is unsure, and its range is widened: {self.value.format(where=where)}."


def wide_integer_lines(kernel: Kernel) -> Iterator[int]:
    """Lines with a loop or a library call over 64-bit integers in UB, other than gathers and scatters."""
    for operation in kernel.body.walk():
        if operation.name not in ("scf.for", "func.call") or touches_global_memory(operation):
            continue
        if operation.attributes.get("callee", "").startswith(_NO_ARITHMETIC):
            continue
        parts = [part for part in operation.walk() if part.name in ("memref.load", "memref.store")]
        for part in parts if operation.name == "scf.for" else [operation]:
            if any(value.space and value.bits == 64 and not value.is_float for value in part.operands):
                yield part.line


def loads_ragged_rows(event: Event) -> bool:
    """Whether it loads several long rows that each end inside a block."""
    if not isinstance(event, Transfer) or event.pipe != "load":
        return False
    return event.bursts > 1 and event.burst_bytes > BLOCK_BYTES and event.burst_bytes % BLOCK_BYTES > 0


def is_masked(call: IrOperation, origins: Mapping[Value, IrOperation]) -> bool:
    """Whether it is a transfer whose length is known only at run time."""
    return any(None in uncast(value, origins).shape for value in call.operands if value.space == "gm")


def uncast(value: Value, origins: Mapping[Value, IrOperation]) -> Value:
    """A memref as it was before the cast that hides its sizes from the library."""
    while value in origins and origins[value].name == "memref.cast":
        value = origins[value].operands[0]
    return value


def narrow_tile_elements(call: IrOperation, origins: Mapping[Value, IrOperation]) -> int:
    """The size of the whole tile, if this is a masked load of narrow rows, and else 0."""
    if not call.attributes["callee"].startswith("load_gm") or not is_masked(call, origins):
        return 0
    tile = call.operands[1]
    while tile.elements is None and tile in origins:
        tile = origins[tile].operands[0]
    sizes = [size for size in tile.shape if size and size > 1]
    return math.prod(sizes) if len(sizes) > 1 and sizes[-1] * tile.bits // 8 in _NARROW_ROW_BYTES else 0
