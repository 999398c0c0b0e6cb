"""The gate for a family: what a launch left in memory, against the reference, on any target."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch

from study.gate.elements import bits, dense, in_rows, largest, last_place
from study.gate.error import error_facts, error_of
from study.targets.memory import copy_to, guard_byte, same_view, span, whole_storage
from study.targets.protocol import Fact, Target, WrongResult
from variants.family.definition import Family
from variants.family.workloads import expected_outputs
from variants.plan import Plan

Tensors = Mapping[str, torch.Tensor]


@dataclass(frozen=True, eq=False)
class LaunchResult:
    """The buffers after one launch. Only an interpreter fills in the fields after `tensors`."""

    tensors: Tensors
    unjudged: Tensors = field(default_factory=dict)  # true where a value was not computed
    # True where no program stored a value. The old value there gets no tolerance, unless it is 0.
    unstored: Tensors = field(default_factory=dict)
    part: str = ""  # says which programs ran, if not all
    race: str = ""  # for a repeat with the programs in another order: which of them share an element
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Checked:
    """What the gate has to say about a cell that passed."""

    part: str = ""  # what was checked, if not everything
    warnings: tuple[str, ...] = ()
    facts: tuple[Fact, ...] = ()


@runtime_checkable
class Interpreting(Protocol):
    """A target that interprets kernels, and so can run their programs in several orders."""

    def launches(self, plan: Plan, tensors: Tensors, full: bool) -> Iterator[LaunchResult]:
        """The launch on copies of the tensors, once for each order of its programs that may matter."""


@dataclass(frozen=True, eq=False)
class Expected:
    """What the written buffers should hold. `exact` and `tolerance` are the family's."""

    outputs: Tensors
    exact: tuple[str, ...]
    tolerance: float

    @functools.cached_property
    def slack(self) -> dict[str, float]:
        """For each buffer, the absolute difference that is allowed on top of one last place."""
        return {name: self.tolerance * largest(dense(want)) for name, want in self.outputs.items()}

    @functools.cached_property
    def with_nan(self) -> set[str]:
        return {name for name, want in self.outputs.items() if want.isnan().any()}


def expectation(family: Family, workload: Any, inputs: Tensors) -> Expected:
    return Expected(expected_outputs(family, workload, inputs), tuple(family.exact), family.tolerance)


def check(target: Target, plan: Plan, tensors: Tensors, expected: Expected, full: bool = False) -> Checked:
    """Launch on copies of the placed tensors, and raise `WrongResult` with everything that differs."""
    checked = None
    for launched in _launches(target, plan, tensors, full):
        faults = []
        for name, after in launched.tensors.items():
            if name in expected.outputs:
                faults.append(mismatch(name, after, expected, launched))
            else:
                before = tensors[name]
                faults.append(
                    _message(name, _changed(before, after), after, before, "changed, but it is read-only")
                )
        if faults := list(filter(None, faults + [stray_writes(*each) for each in launched.tensors.items()])):
            if launched.race:
                faults.append(f"the result depends on the order of the programs: {launched.race}")
            raise WrongResult("; ".join(faults))
        errors = (
            error_of(launched.tensors[name], want, launched.unjudged.get(name))
            for name, want in expected.outputs.items()
        )
        checked = checked or Checked(
            _checked_part(launched), launched.warnings, error_facts(errors, "the reference")
        )
    assert checked
    return checked


def _launches(target: Target, plan: Plan, tensors: Tensors, full: bool) -> Iterator[LaunchResult]:
    if isinstance(target, Interpreting):
        yield from target.launches(plan, tensors, full)
    else:
        after = {name: copy_to(view, "cpu") for name, view in tensors.items()}
        target.run(plan, after)
        yield LaunchResult(after)


def mismatch(name: str, got: torch.Tensor, expected: Expected, launched: LaunchResult | None = None) -> str:
    """How one written buffer differs from the reference, or nothing if it passes. A NaN matches nothing."""
    want, launched = expected.outputs[name], launched or LaunchResult({})
    wrong = _changed(want, got).contiguous()
    if name in expected.with_nan:
        wrong |= want.isnan()
    if name in launched.unjudged:
        wrong &= ~launched.unjudged[name]
    if name not in expected.exact and want.is_floating_point() and wrong.numpy().any():
        unstored = launched.unstored.get(name, torch.tensor(False)).expand(wrong.shape)
        for _, (unequal, *others) in in_rows(wrong, *(each.reshape(-1) for each in (got, want, unstored))):
            at = unequal.nonzero(as_tuple=True)
            near, exact, stale = (each[at] for each in others)
            allowed = last_place(exact.double(), want.dtype) + expected.slack[name]
            unequal[at] = ~((near.double() - exact.double()).abs() <= allowed) | stale & (bits(near) != 0)
    return _message(name, wrong, got, want, "differ from the reference")


def _changed(before: torch.Tensor, after: torch.Tensor) -> torch.Tensor:
    """Marks the elements whose bits differ. NumPy does that several times as fast as torch."""
    return torch.from_numpy(np.asarray(bits(before).numpy() != bits(after).numpy()))


def _message(name: str, wrong: torch.Tensor, got: torch.Tensor, want: torch.Tensor, fault: str) -> str:
    count = np.count_nonzero(wrong.numpy())
    return mismatch_message(name, int(count), int(wrong.numpy().argmax()), got, want, fault) if count else ""


def mismatch_message(
    name: str, count: int, first: int, got: torch.Tensor, want: torch.Tensor, fault: str
) -> str:
    """The message for `count` wrong elements. `first` is the first one's index in row-major order."""
    place = tuple(map(int, np.unravel_index(first, got.shape)))
    return (
        f"{name}: {count:,} of {got.numel():,} elements {fault}, "
        f"first at {list(place)} ({_number(got[place])}, expected {_number(want[place])})"
    )


def _number(element: torch.Tensor) -> str:
    return f"{element.item():.9g}" if element.is_floating_point() else str(element.item())


def _checked_part(launched: LaunchResult) -> str:
    """Says how much of a long launch was checked. Empty if all of it was."""
    values = [
        f"{mask.numel() - int(mask.count_nonzero()):,} of {mask.numel():,} values of {name}"
        for name, mask in launched.unjudged.items()
    ]
    return launched.part and f"{launched.part} ({', '.join(values)})"


def stray_writes(name: str, view: torch.Tensor) -> str:
    """A message about writes to a tensor's guard bands or to the gaps between its rows. Empty if none."""
    guard = torch.full((view.element_size(),), guard_byte(view.dtype), dtype=torch.uint8).view(view.dtype)
    strays = _changed(whole_storage(view), guard)
    same_view(view, strays).fill_(False)
    if not (count := np.count_nonzero(strays.numpy())):
        return ""
    offset, last = int(strays.numpy().argmax()) - int(view.storage_offset()), span(view) - 1
    if offset < 0:
        where = f"{-offset} before its start"
    elif offset > last:
        where = f"{offset - last} past its end"
    else:
        where = f"in a gap, {offset} from its start"
    return f"{name}: {count:,} written outside the buffer, the first element {where}"
