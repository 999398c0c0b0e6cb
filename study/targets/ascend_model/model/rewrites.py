"""What to write instead of an operation that goes one element at a time. A test tries each."""

from enum import Enum

_REMAINDER = (
    "`a - a // b * b`, or `a & (b - 1)` if `b` is a power of two and `a` is not negative. This compiler "
    "divides in float32, so `//` is exact only below 2**24."
)


class Rewrite(Enum):
    UNKNOWN = "No rewrite is known to help. Give it fewer elements if you can."
    REMAINDER = f"Write `a % b` as {_REMAINDER}"
    WIDE_REMAINDER = f"Cast to tl.int32 where the values fit, and write `a % b` as {_REMAINDER}"
    WIDE = "Cast the operands with `.to(tl.int32)` where the values fit, scalars and loop counters too."
    COMPARISON = "Compare as floats, with `.to(tl.float32)`, which is exact below 2**24."
    ARGMAX = "Cast the values with `.to(tl.float32)` first, which is exact below 2**24."
    SHIFT = (
        "Shift by a scalar, or shift only the short tile of amounts: test bits with `word & (1 << lane)`, "
        "and not `(word >> lane) & 1`."
    )
    SCAN = (
        "Scan along the first of two axes, as in `tl.trans(tl.cumsum(tl.trans(x), 0))`. Reshape a 1-D tile "
        "into rows for that, and then carry each row's total into the later rows."
    )
    WIDE_SCAN = f"Cast to tl.int32 where the values fit. {SCAN}"
    FLIP = "Use `tl.gather(x, N - 1 - tl.arange(0, N), 0)`. Bitcast int32 to float32 for it."
    GATHER = (
        "If the indices fall in a range that fits in UB, load that range, and pick from it with `tl.gather`. "
        "Bitcast int32 to float32 for it."
    )
    SCATTER = (
        "If the indices reorder a range that fits in UB, pick the values by the inverse order with "
        "`tl.gather`, and store the range whole."
    )
    DIVIDED_ADDRESS = (
        "Give each axis its own `tl.arange`, as in `row[:, None] * stride + column[None, :]`, and do not "
        "split a flat index."
    )
    CLAMPED_ADDRESS = "Take `tl.minimum` and `tl.maximum` out of the address, and use a mask instead."
    NEGATIVE_OFFSET = "Load from offset 0, and move the values into place with `tl.insert_slice`."
    PLAIN_ADDRESS = "If you can, write the address as a scalar plus `tl.arange` for each axis, counting up."
    STRIDED = (
        "A tile that is loaded or stored with a stride on its last axis, or one element at a time, is padded "
        "in UB, as are those computed with it. Make each such access contiguous, with a stride of 1."
    )
