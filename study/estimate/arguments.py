"""Makes a bare kernel's plan from the --grid, --arg and --option of `ablate estimate`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from study.estimate.excerpt import Excerpt
from study.targets.ascend_model.model.contents import Contents
from variants.errors import InputError
from variants.plan import Buffer, Plan
from variants.sweeps import parse_literal

_TYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "i1": "bool", "u8": "uint8"}
_TYPES |= {f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)}


@dataclass(frozen=True)
class DescribedBuffer(Buffer):
    """A pointer argument from --arg. It has no size, and its contents are computed when they are read.

    Element i holds i, unless `values` or `random_below` is set. `assumption` tells the user which it is.
    """

    assumption: str = "element i holds i"
    values: tuple[float, ...] = ()  # repeated to fill the buffer
    random_below: int = 0  # if not 0, it holds random integers below this

    @property
    def parameter(self) -> str:
        return self.name

    def contents(self) -> Contents:
        values = np.array(self.values, float)

        def read(positions: np.ndarray) -> np.ndarray:
            if self.random_below:
                return _scrambled(positions) % np.uint64(self.random_below) * 1.0
            return values[positions % len(values)] if len(values) else positions * 1.0

        return Contents(self.name, int(re.sub(r"\D", "", self.dtype) or 8), read)


def _scrambled(positions: np.ndarray) -> np.ndarray:
    """SplitMix64's mixing, so that a position holds the same value whenever it is read."""
    mixed = np.atleast_1d(positions + 1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    return mixed.reshape(np.shape(positions))


def make_plan(excerpt: Excerpt, grid: str, arguments: Sequence[str], options: Sequence[str] = ()) -> Plan:
    given = _pairs("--arg", arguments)
    names = ", ".join(excerpt.parameters)
    if unknown := [name for name in given if name not in excerpt.parameters]:
        raise InputError(f"{excerpt.kernel} has no parameter {unknown[0]!r}. Its parameters are {names}.")
    if missing := [name for name, default in excerpt.parameters.items() if name not in given and not default]:
        raise InputError(
            f"{excerpt.kernel} needs a value for {', '.join(missing)}. Add --arg {missing[0]}=NUMBER, or "
            f"--arg {missing[0]}='*fp32' for a pointer."
        )
    buffers = tuple(_pointer(name, text) for name, text in given.items() if text.startswith("*"))
    scalars = {name: _scalar(name, text) for name, text in given.items() if not text.startswith("*")}
    for name, default in excerpt.parameters.items():
        if default and name not in given and isinstance(value := parse_literal(default), int | float):
            scalars[name] = value
    chosen = {name: _scalar(name, text) for name, text in _pairs("--option", options).items()}
    return Plan(excerpt.kernel, excerpt.source, _launch_grid(grid), buffers, scalars, options=chosen)


def _launch_grid(text: str) -> tuple[int, ...]:
    sizes = re.split(r"\s*[x×X,]\s*", text.strip("(), "))
    if len(sizes) > 3 or not all(re.fullmatch(r"0*[1-9][0-9]{0,17}", size) for size in sizes):
        raise InputError(f"--grid {text!r} is not one to three positive sizes, such as 512 or 32x16.")
    return tuple(map(int, sizes))


def _pairs(option: str, texts: Sequence[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        name, _, value = (part.strip() for part in text.partition("="))
        if not name or not value:
            raise InputError(f"{option} {text!r} is not NAME=VALUE.")
        if name in pairs:
            raise InputError(f"{option} {name} is given twice. Keep one.")
        pairs[name] = value
    return pairs


def _scalar(name: str, text: str) -> Any:
    value = parse_literal(text)
    if text in _TYPES:
        raise InputError(f"{name}={text} is a type. Give a number, or {name}='*{text}' for a pointer.")
    if not isinstance(value, int | float | str | None) or (value == text and not text.isidentifier()):
        raise InputError(
            f"{name}={text} is not a number, True, False, None, a word or a pointer such as '*fp32'."
        )
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise InputError(f"{name}={text} does not fit in 64 bits.")
    return value


def _pointer(name: str, text: str) -> DescribedBuffer:
    kind, _, filling = (part.strip() for part in text[1:].partition("="))
    dtype = _TYPES.get(kind, kind)
    if dtype not in _TYPES.values():
        raise InputError(f"{name}: the model has no pointer type *{kind}. Use *{', *'.join(_TYPES)}.")
    buffer = (name, dtype, (), ())
    if not filling and dtype in ("int16", "int32", "int64"):
        return DescribedBuffer(*buffer)
    if bound := re.fullmatch(r"random:([1-9][0-9]{0,14})", filling):
        return DescribedBuffer(
            *buffer, f"elements are random integers below {int(bound[1]):,}", (), int(bound[1])
        )
    try:
        from_file = filling.startswith("@")
        values = np.load(Path(filling[1:]), allow_pickle=False) if from_file else (filling or "1").split(",")
        numbers = tuple(np.asarray(values, float).ravel().tolist())
    except (OSError, ValueError, TypeError, EOFError) as error:
        raise InputError(
            f"{name}: cannot take the contents {filling!r} ({error}). Write a number, a list such as 3,0,-1, "
            "random:N or @FILE.npy."
        ) from None
    if not numbers:
        raise InputError(f"{name}: {filling[1:]} holds no values.")
    several = f"elements hold {filling.removeprefix('@')}, repeated"
    return DescribedBuffer(
        *buffer, f"every element holds {numbers[0]:g}" if len(numbers) == 1 else several, numbers
    )
