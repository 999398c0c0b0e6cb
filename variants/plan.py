"""A launch plan: everything a target needs to compile and launch one cell, as plain data."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

Dialect = Literal["ascend", "cuda"]
Scalar = int | float | bool | str

MAX_WORKLOAD_BYTES = 1 << 30  # the limit for tensors that are kept in the host's memory
ELEMENT_BYTES = {
    "float64": 8,
    "float32": 4,
    "float16": 2,
    "bfloat16": 2,
    "float8_e4m3fn": 1,
    "float8_e5m2": 1,
}
ELEMENT_BYTES |= {"int64": 8, "int32": 4, "int16": 2, "int8": 1, "bool": 1}
ELEMENT_BYTES |= {"uint64": 8, "uint32": 4, "uint16": 2, "uint8": 1}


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
class Address:
    """A pointer argument: its buffer, the type that it points to, and its offset from the first element."""

    buffer: str
    dtype: str
    offset_bytes: int = 0


@dataclass(frozen=True)
class Plan:
    """One launch. `source` is a whole module that defines `kernel`, whose arguments are passed by name.

    `scalars` are run-time arguments, `constants` are `tl.constexpr`, and `options` go to the compiler.
    In a launcher's plan, tensors that share memory are one buffer, and `addresses` says where each pointer
    points in it. A family's plan has no `addresses`: each buffer is passed as NAME_ptr.
    """

    kernel: str
    source: str
    launch_grid: tuple[int, ...]
    buffers: tuple[Buffer, ...]
    scalars: Mapping[str, int | float] = field(default_factory=dict)
    constants: Mapping[str, Scalar | None] = field(default_factory=dict)
    options: Mapping[str, Scalar] = field(default_factory=dict)
    tile: int | None = None
    addresses: Mapping[str, Address] = field(default_factory=dict)

    @property
    def pointers(self) -> Mapping[str, Address]:
        """The pointer arguments, by parameter."""
        return self.addresses or {each.parameter: Address(each.name, each.dtype) for each in self.buffers}


def launch_text(plan: Plan) -> str:
    """The launch and its buffers, as comment lines."""
    values = {**plan.scalars, **plan.constants, **plan.options}
    arguments = [*(at.buffer for at in plan.pointers.values()), *(f"{k}={v!r}" for k, v in values.items())]
    call = f"{plan.kernel}[{plan.launch_grid}]({', '.join(arguments)})"
    lines = textwrap.wrap(call, 110, initial_indent="#   ", subsequent_indent="#       ")
    lines += [f"#   {b.name}: {b.dtype}, shape {b.shape}, strides {b.strides}" for b in plan.buffers]
    return "\n".join(lines) + "\n"
