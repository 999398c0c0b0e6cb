"""The gate: what a launch left in memory, against the reference. It is the same for every target."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch

from study.targets.memory import copy_to, same_view, span, whole_storage
from study.targets.protocol import CellFailure, Target
from variants.family.definition import Family
from variants.family.workloads import expected_outputs
from variants.plan import Plan

Tensors = Mapping[str, torch.Tensor]

_CHUNK_ELEMENTS = 1 << 18
_INTEGER_OF_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class WrongResult(CellFailure):
    status = "wrong"


@dataclass(frozen=True, eq=False)
class Launched:
    """What one launch left. Only an interpreter has more to say than `tensors`."""

    tensors: Tensors
    unjudged: Tensors = field(default_factory=dict)  # true where a value was not computed
    # True where no program stored. What was there cannot pass by being close to the result, unless it is 0.
    unstored: Tensors = field(default_factory=dict)
    part: str = ""  # what ran, if not everything
    race: str = ""  # why the launch ran again in this order
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Checked:
    part: str = ""  # what was checked, if not everything
    warnings: tuple[str, ...] = ()


@runtime_checkable
class Interpreting(Protocol):
    def launches(self, plan: Plan, tensors: Tensors, full: bool) -> Iterator[Launched]:
        """The launch on copies of the tensors, once for each order of its programs that may matter."""


class Standard(Protocol):
    """What a launch is held to: a family's `Expected`, or a launcher's `ByValue`."""

    def faults(self, plan: Plan, before: Tensors, launched: Launched) -> Iterator[str]:
        """One text for each buffer or result, empty if it passes."""


@dataclass(frozen=True, eq=False)
class Expected:
    """What the written buffers should hold. `exact` and `tolerance` are the family's."""

    outputs: Tensors
    exact: tuple[str, ...]
    tolerance: float

    @functools.cached_property
    def survey(self) -> dict[str, tuple[float, bool]]:
        """Each output's largest finite magnitude, and whether it holds a NaN, which nothing matches."""
        sizes = {name: want.float().abs() for name, want in self.outputs.items()}
        return {
            name: (float(each.nan_to_num(0, 0).max()), any_of(each.isnan())) for name, each in sizes.items()
        }

    def faults(self, plan: Plan, before: Tensors, launched: Launched) -> Iterator[str]:
        for name, after in launched.tensors.items():
            if name in self.outputs:
                yield mismatch(name, after, self, launched)
            else:
                changes = changed(before[name], after)
                yield described(name, changes, after, before[name], "changed, but it is read-only")


def expectation(family: Family, workload: Any, inputs: Tensors) -> Expected:
    return Expected(expected_outputs(family, workload, inputs), tuple(family.exact), family.tolerance)


def launch_copies(target: Target, plan: Plan, tensors: Tensors, full: bool) -> Iterator[Launched]:
    if isinstance(target, Interpreting):
        yield from target.launches(plan, tensors, full)
    else:
        after = {name: copy_to(view, "cpu") for name, view in tensors.items()}
        target.run(plan, after)
        yield Launched(after)


def check(target: Target, plan: Plan, tensors: Tensors, standard: Standard, full: bool = False) -> Checked:
    """Launch on copies of the placed tensors, and raise `WrongResult` with everything that differs."""
    checked = None
    for launched in launch_copies(target, plan, tensors, full):
        strays = (_outside(name, before, launched.tensors[name]) for name, before in tensors.items())
        if faults := list(filter(None, (*standard.faults(plan, tensors, launched), *strays))):
            race = (
                [f"the result depends on the order of the programs: {launched.race}"] if launched.race else []
            )
            raise WrongResult("; ".join(faults + race))
        checked = checked or Checked(_part(launched), launched.warnings)
    assert checked
    return checked


def mismatch(name: str, got: torch.Tensor, expected: Expected, launched: Launched | None = None) -> str:
    """How one written buffer differs from the reference, or nothing if it passes."""
    want, launched = expected.outputs[name], launched or Launched({})
    largest, has_nan = expected.survey[name]
    wrong = changed(want, got)
    if has_nan:
        wrong |= want.isnan()
    if name in launched.unjudged:
        wrong &= ~launched.unjudged[name]
    if name not in expected.exact and want.is_floating_point() and any_of(wrong):
        wrong, unstored = wrong.contiguous(), launched.unstored.get(name, torch.tensor(False))
        for unequal, *others in in_chunks(wrong, got, want, unstored.expand(wrong.shape)):
            at = torch.from_numpy(np.flatnonzero(unequal.numpy()))
            near, exact, stale = (each[at] for each in others)
            close = _close(near.double(), exact.double(), want.dtype, expected.tolerance * largest)
            unequal[at] = ~close | stale & (bits(near) != 0)
    return described(name, wrong, got, want, "differ from the reference")


def _close(got: torch.Tensor, want: torch.Tensor, dtype: torch.dtype, slack: float) -> torch.Tensor:
    """Within one unit in the type's last place, plus the slack. False for NaN and infinity."""
    limits = torch.finfo(dtype)
    exponent = want.abs().clamp(min=limits.tiny).frexp().exponent - 1
    return (got - want).abs() <= limits.eps * torch.exp2(exponent.double()) + slack


def in_chunks(*tensors: torch.Tensor) -> Iterator[tuple[torch.Tensor, ...]]:
    """Flat pieces of tensors of one shape, since a whole workload in float64 may not fit in memory."""
    return zip(*(each.reshape(-1).split(_CHUNK_ELEMENTS) for each in tensors), strict=True)


def changed(before: torch.Tensor, after: torch.Tensor) -> torch.Tensor:
    """Here and in `any_of`, numpy is several times as fast as torch."""
    return torch.from_numpy(np.asarray(bits(before).numpy() != bits(after).numpy()))


def any_of(mask: torch.Tensor) -> bool:
    return bool(mask.numpy().any())


def bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(_INTEGER_OF_SIZE[tensor.element_size()])


def described(name: str, wrong: torch.Tensor, got: torch.Tensor, want: torch.Tensor, fault: str) -> str:
    if not any_of(wrong):
        return ""
    first = tuple(map(int, np.unravel_index(wrong.numpy().argmax(), wrong.shape)))
    return (
        f"{name}: {int(wrong.count_nonzero()):,} of {wrong.numel():,} elements {fault}, "
        f"first at {list(first)} ({_number(got[first])}, expected {_number(want[first])})"
    )


def _number(element: torch.Tensor) -> str:
    return f"{element.item():.9g}" if element.is_floating_point() else str(element.item())


def _part(launched: Launched) -> str:
    values = [
        f"{mask.numel() - int(mask.count_nonzero()):,} of {mask.numel():,} values of {name}"
        for name, mask in launched.unjudged.items()
    ]
    return launched.part and f"{launched.part} ({', '.join(values)})"


def _outside(name: str, before: torch.Tensor, after: torch.Tensor) -> str:
    strays = changed(whole_storage(before), whole_storage(after))
    start = int(before.storage_offset())
    same_view(before, strays).fill_(False)
    if not any_of(strays):
        return ""
    offset = int(strays.byte().argmax()) - start
    last = span(before) - 1
    if offset < 0:
        where = f"{-offset} before its start"
    elif offset > last:
        where = f"{offset - last} past its end"
    else:
        where = f"in a gap, {offset} from its start"
    return f"{name}: {int(strays.sum()):,} written outside the buffer, the first element {where}"
