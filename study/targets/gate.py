"""The gate: what a launch left in memory, against the reference. It is the same for every target."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from study.targets.memory import copy_to, whole_storage
from study.targets.protocol import CellFailure, Target
from variants.family import Family
from variants.plan import Plan
from variants.workloads import expected_outputs

_INTEGER_OF_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class WrongResult(CellFailure):
    status = "wrong"


@dataclass(frozen=True, eq=False)
class Expected:
    """What the written buffers should hold. `exact` and `tolerance` are the family's."""

    outputs: Mapping[str, torch.Tensor]
    exact: tuple[str, ...]
    tolerance: float


def expectation(family: Family, workload: Any, inputs: Mapping[str, torch.Tensor]) -> Expected:
    return Expected(expected_outputs(family, workload, inputs), tuple(family.exact), family.tolerance)


def check(target: Target, plan: Plan, tensors: Mapping[str, torch.Tensor], expected: Expected) -> None:
    """Launch once on copies of the placed tensors, and raise `WrongResult` with everything that differs."""
    after = {name: copy_to(view, "cpu") for name, view in tensors.items()}
    target.run(plan, after)
    faults = []
    for name, before in tensors.items():
        if name in expected.outputs:
            faults.append(mismatch(name, after[name], expected))
        else:
            changed = _bits(after[name]) != _bits(before)
            faults.append(_elements(name, changed, after[name], before, "changed, but it is read-only"))
        faults.append(_outside(name, before, after[name]))
    if any(faults):
        raise WrongResult("; ".join(filter(None, faults)))


def bytes_to_change(inputs: Mapping[str, torch.Tensor], expected: Expected) -> dict[str, int]:
    """For each written buffer, the least that a kernel must store to pass."""
    return {
        name: int(_wrong(name, inputs[name], expected).sum()) * want.element_size()
        for name, want in expected.outputs.items()
    }


def check_stored(most_stored_bytes: Mapping[str, float], due_bytes: Mapping[str, int]) -> None:
    """A kernel that is right on a few rows may still skip some of many, and would look fast for it."""
    for name, due in due_bytes.items():
        if most_stored_bytes.get(name, due) < due:
            raise WrongResult(
                f"{name}: the whole workload needs {due:,} bytes written, and its launch stores at most "
                f"{most_stored_bytes[name]:,.0f}. Check that the launch grid and the loops reach every row"
            )


def mismatch(name: str, got: torch.Tensor, expected: Expected) -> str:
    """How one written buffer differs from the reference, or nothing if it passes."""
    return _elements(
        name, _wrong(name, got, expected), got, expected.outputs[name], "differ from the reference"
    )


def _wrong(name: str, got: torch.Tensor, expected: Expected) -> torch.Tensor:
    return _differs(got, expected.outputs[name], None if name in expected.exact else expected.tolerance)


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(_INTEGER_OF_SIZE[tensor.element_size()])


def _differs(got: torch.Tensor, want: torch.Tensor, tolerance: float | None) -> torch.Tensor:
    unequal = (_bits(got) != _bits(want)) | got.isnan()
    if tolerance is None or not want.is_floating_point() or not unequal.any():
        return unequal
    largest = float(want.abs().nan_to_num(0, 0).max())
    near, exact = got[unequal].double(), want[unequal].double()
    limits = torch.finfo(want.dtype)
    exponent = exact.abs().clamp(min=limits.tiny).frexp().exponent - 1
    last_place = limits.eps * torch.exp2(exponent.double())
    close = (near - exact).abs() <= last_place + tolerance * largest  # false for NaN and infinity
    return unequal.masked_scatter(unequal, ~close)


def _elements(name: str, wrong: torch.Tensor, got: torch.Tensor, want: torch.Tensor, fault: str) -> str:
    if not wrong.any():
        return ""
    first = tuple(map(int, torch.unravel_index(wrong.flatten().byte().argmax(), wrong.shape)))
    return (
        f"{name}: {int(wrong.sum()):,} of {wrong.numel():,} elements {fault}, first at {list(first)} "
        f"({got[first].item():.9g}, expected {want[first].item():.9g})"
    )


def _outside(name: str, before: torch.Tensor, after: torch.Tensor) -> str:
    changed = _bits(whole_storage(after)) != _bits(whole_storage(before))
    start = int(before.storage_offset())
    changed.as_strided(before.shape, before.stride(), start).fill_(False)
    if not changed.any():
        return ""
    offset = int(changed.byte().argmax()) - start
    last = sum((size - 1) * stride for size, stride in zip(before.shape, before.stride(), strict=True))
    if offset < 0:
        where = f"{-offset} before its start"
    elif offset > last:
        where = f"{offset - last} past its end"
    else:
        where = f"in a gap, {offset} from its start"
    return f"{name}: {int(changed.sum()):,} written outside the buffer, the first element {where}"
