"""Getting a workload's kernels ready to time: fit each to the chip, then gate it."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from study.folder.files import digest, kernel_file
from study.folder.manifest import CELL, OK, VARIATION, Launch, Prepared
from study.process.watched import WatchedTarget
from study.run.blame import attempt, label, reason
from study.run.design import Design, workload_bytes
from study.run.fitting import Fit, fit_all
from study.run.progress import stage
from study.targets.protocol import CellFailure, Fact, UnknownOption
from variants.cells import Cell, cell_name
from variants.errors import DefinitionError, InputError
from variants.family import Family
from variants.origin import blamed_on
from variants.plan import Plan
from variants.workloads import make_inputs

if TYPE_CHECKING:
    import torch

WHOLE = "the whole workload"
# Odd, and more than the cores, so that a program takes several rows and the last one has a tail.
_FEW_CORES, _FEW_ROWS = 2, 5

Inputs = Callable[[Any], Mapping[str, "torch.Tensor"]]


@dataclass(frozen=True)
class Kernel:
    record: Prepared
    plan: Plan | None


@dataclass(frozen=True)
class _Trial:
    """What the gate launches for one kernel."""

    about: str
    workload: Any
    plan: Plan


def inputs_of(design: Design) -> Inputs:
    """Makes a workload's inputs, and keeps the last, so that they are made and sent only once."""
    last: list[Any] = [None, None]  # a workload need not be hashable

    def inputs(workload: Any) -> Mapping[str, torch.Tensor]:
        if last[0] != workload:
            last[:] = None, None
            last[:] = workload, make_inputs(design.family, workload, design.settings.seed or 0)
        return last[1]

    return inputs


def prepare(design: Design, name: str, target: WatchedTarget, inputs: Inputs) -> list[Kernel]:
    from study.targets.gate import expectation  # with torch, which a refusal does not wait for

    workload, wanted = design.workloads[name], design.kernels()
    with stage(f"{name}: compiling", len(wanted)) as advance:
        candidates = [design.candidates(workload, cell, role, target.setup.cores) for cell, role in wanted]
        fits = dict(zip(wanted, fit_all(target, candidates, advance), strict=True))
    _refuse_unknown_options(design.family, fits)
    kernels = {
        (cell, role): Kernel(_record(name, design.varied(cell), role, fit), fit.plan)
        for (cell, role), fit in fits.items()
        if role == CELL or _is_another_kernel(fit, fits[cell, CELL])
    }
    trials = {
        key: _trial(design, workload, *key, kernel.plan, target)
        for key, kernel in kernels.items()
        if kernel.plan and kernel.record.status == OK
    }
    with stage(f"{name}: gating", len(trials)) as advance:
        for about in sorted({trial.about for trial in trials.values()}):  # the whole workload comes last
            alike = {key: trial for key, trial in trials.items() if trial.about == about}
            gated = next(iter(alike.values())).workload
            expected = expectation(design.family, gated, inputs(gated))
            for key, trial in alike.items():
                launch = functools.partial(target.gate, trial.plan, inputs(gated), expected)
                record = _gated(dataclasses.replace(kernels[key].record, gated_on=about), target, launch)
                kernels[key] = Kernel(record, kernels[key].plan)
                advance()
    return [
        kernel
        for (cell, role), kernel in kernels.items()
        if role == CELL or kernels[cell, CELL].record.status == OK
    ]


def launch_record(workload: str, on: tuple[str, ...], role: str, plan: Plan) -> Launch:
    file = kernel_file(workload, cell_name(on), "" if role == CELL else role.removeprefix(VARIATION))
    return Launch(
        file,
        digest(plan.source.encode()),
        plan.kernel,
        plan.tile,
        plan.launch_grid,
        plan.constants,
        plan.scalars,
        plan.options,
        plan.buffers,
    )


def gate_summary(kernels: Sequence[Prepared], interpreted: bool) -> str:
    abouts = sorted({kernel.gated_on for kernel in kernels if kernel.gated_on})
    if not abouts:
        return "no kernel"
    place = "in the interpreter" if interpreted else "on the device"
    return f"the same source and constants, {place}, on {' or '.join(abouts)}"


def _refuse_unknown_options(family: Family, fits: Mapping[tuple[Cell, str], Fit]) -> None:
    """The first cell that has the option has the fewest toggles, so its last with options is to blame."""
    for (cell, role), fit in fits.items():
        if role == CELL and isinstance(fit.result, UnknownOption):
            setters = [toggle for toggle in map(family.toggle, cell) if toggle.options]
            raise DefinitionError(f"{(setters[-1] if setters else family).origin}: {fit.result}")


def _is_another_kernel(variation: Fit, own: Fit) -> bool:
    return not isinstance(own.result, CellFailure) and variation.plan != own.plan


def _record(workload: str, on: tuple[str, ...], role: str, fit: Fit) -> Prepared:
    launch = launch_record(workload, on, role, fit.plan) if fit.plan else None
    if isinstance(fit.result, CellFailure):
        return Prepared(on, role, fit.result.status, reason(fit.result), launch)
    assert fit.plan
    ours = [Fact("tile", fit.plan.tile, "elements")] if fit.plan.tile else []
    ours.append(Fact("programs", math.prod(fit.plan.launch_grid), "programs"))
    theirs = [fact for fact in fit.result.facts if fact.name not in ("tile", "programs")]
    return Prepared(on, role, launch=launch, code_hash=fit.result.code_hash, facts=(*ours, *theirs))


def _trial(design: Design, workload: Any, cell: Cell, role: str, plan: Plan, target: WatchedTarget) -> _Trial:
    """An interpreter is slow, so it gets a few rows, if those give the very kernel that is timed."""
    family, cores = design.family, target.setup.cores
    if target.setup.interpreted and family.shrink:
        for few_cores, rows in ((_FEW_CORES, _FEW_ROWS), (cores, _FEW_ROWS), (cores, cores + 1)):
            try:
                with blamed_on(family.origin):
                    small = family.shrink(workload, rows)
                stand_in = next(design.candidates(small, cell, role, few_cores, plan.tile))
            except InputError:
                continue
            smaller = workload_bytes(family, small) < workload_bytes(family, workload)
            if smaller and (stand_in.source, stand_in.constants) == (plan.source, plan.constants):
                return _Trial(f"{rows} rows", small, stand_in)
    return _Trial(WHOLE, workload, plan)


def _gated(record: Prepared, target: WatchedTarget, launch: Callable[[], None]) -> Prepared:
    try:
        _, warnings = attempt(target, label(record.on, record.role), launch)
    except CellFailure as failure:
        return dataclasses.replace(record, status=failure.status, reason=reason(failure))
    return dataclasses.replace(record, warnings=warnings)
