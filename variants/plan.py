"""A launch plan: everything a target needs to compile and launch one cell, as plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

Dialect = Literal["ascend", "cuda"]
Scalar = int | float | bool | str

ELEMENT_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2}
ELEMENT_BYTES |= {"int64": 8, "int32": 4, "int16": 2, "int8": 1, "uint8": 1}


@dataclass(frozen=True)
class Buffer:
    """One tensor argument. Shape and strides are in elements; `dtype` is torch's name, such as "bfloat16"."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def dense(
        cls, name: str, dtype: str, shape: Sequence[int], order: Sequence[int] | None = None
    ) -> "Buffer":
        """A buffer without gaps. `order` lists the axes from outermost to innermost in memory."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(order or range(len(shape))):
            strides[axis] = step
            step *= shape[axis]
        return cls(name, dtype, tuple(shape), tuple(strides))

    @property
    def element_bytes(self) -> int:
        return ELEMENT_BYTES[self.dtype]

    @property
    def parameter(self) -> str:
        return f"{self.name}_ptr"

    @property
    def span(self) -> int:
        """Elements from the first to the last, gaps included."""
        if 0 in self.shape:
            return 0
        return 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))


@dataclass(frozen=True)
class Plan:
    """`source` is a whole module that defines `kernel`, whose arguments are all passed by name."""

    kernel: str
    source: str
    launch_grid: tuple[int, ...]
    buffers: tuple[Buffer, ...]
    scalars: Mapping[str, int | float] = field(default_factory=dict)
    constants: Mapping[str, Scalar] = field(default_factory=dict)
    options: Mapping[str, Scalar] = field(default_factory=dict)
    tile: int | None = None
