"""Getting a workload's kernels ready to time: fit each to the chip, then gate it."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from analysis.folder.files import digest, kernel_file
from analysis.folder.schema import CELL, OK, VARIATION, LaunchRecord, Prepared
from study.process.watched import WatchedTarget
from study.run.blame import attempt, label, reason
from study.run.design import Design
from study.run.fitting import Fit, fit_all
from study.run.progress import stage
from study.targets.protocol import CellFailure, Fact, UnknownOption
from variants.cells import Cell, cell_name
from variants.errors import DefinitionError
from variants.family.definition import Family
from variants.plan import Plan

if TYPE_CHECKING:
    from study.targets.gate import Standard

WHOLE = "the whole workload"


@dataclass(frozen=True)
class PreparedKernel:
    record: Prepared
    plan: Plan | None


def prepare(design: Design, name: str, target: WatchedTarget) -> list[PreparedKernel]:
    workload, wanted = design.workloads[name], design.kernels()
    with stage(f"{name}: compiling", len(wanted)) as advance:
        candidates = [design.candidates(workload, cell, role, target.setup.cores) for cell, role in wanted]
        fits = dict(zip(wanted, fit_all(target, candidates, advance), strict=True))
    _refuse_unknown_options(design, fits)
    kernels = {
        (cell, role): PreparedKernel(_record(name, design.varied(cell), role, fit), fit.plan)
        for (cell, role), fit in fits.items()
        if role == CELL or _is_another_kernel(fit, fits[cell, CELL])
    }
    compiled = {key: kernel for key, kernel in kernels.items() if kernel.record.status == OK}
    with stage(f"{name}: gating", len(compiled)) as advance:
        judge = _Judge(design, workload, target)
        for (cell, role), kernel in compiled.items():
            kernels[cell, role] = judge.gated(cell, kernel)
            advance()
    return [
        kernel
        for (cell, role), kernel in kernels.items()
        if role == CELL or kernels[cell, CELL].record.status == OK
    ]


def launch_record(workload: str, on: tuple[str, ...], role: str, plan: Plan) -> LaunchRecord:
    file = kernel_file(workload, cell_name(on), "" if role == CELL else role.removeprefix(VARIATION))
    return LaunchRecord(
        file,
        digest(plan.source.encode()),
        plan.kernel,
        plan.tile,
        plan.launch_grid,
        plan.constants,
        plan.scalars,
        plan.options,
        plan.buffers,
        plan.addresses,
        plan.returned,
    )


def gate_summary(kernels: Sequence[Prepared], interpreted: bool) -> str:
    gated = [kernel.gated_on for kernel in kernels if kernel.gated_on]
    if not gated:
        return "no kernel"
    if not interpreted:
        return "each timed launch on the device"
    if in_part := len(gated) - gated.count(WHOLE):
        return (
            f"each timed launch in the interpreter, {in_part} of {len(gated)} only in part (see the warnings)"
        )
    return "every program of each timed launch in the interpreter"


def _refuse_unknown_options(design: Design, fits: Mapping[tuple[Cell, str], Fit]) -> None:
    """The first cell that has the option has the fewest toggles, so its last with options is to blame."""
    for (cell, role), fit in fits.items():
        if role == CELL and isinstance(fit.result, UnknownOption):
            setters = [toggle for toggle in design.toggles(cell) if toggle.options]
            raise DefinitionError(f"{(setters[-1] if setters else design.family).origin}: {fit.result}")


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


class _Judge:
    """Gates one workload's kernels. It imports torch late, since a refusal should not wait for that."""

    def __init__(self, design: Design, workload: Any, target: WatchedTarget) -> None:
        self._design, self._workload, self._target = design, workload, target
        self._warnings: list[str] = []

    def gated(self, cell: Cell, kernel: PreparedKernel) -> PreparedKernel:
        assert kernel.plan
        record, full = kernel.record, self._design.settings.gate == "full"
        name = label(record.on, record.role)
        try:
            standard, inputs = self._standard(cell), self._design.inputs(self._workload, cell)
            launch = functools.partial(self._target.gate, kernel.plan, inputs, standard, full)
            checked, warnings = attempt(self._target, name, launch)
        except CellFailure as failure:
            failed = dataclasses.replace(record, status=failure.status, reason=reason(failure))
            return PreparedKernel(failed, kernel.plan)
        warnings = (*self._warnings, *warnings, *(f"{name}: {text}." for text in checked.warnings))
        if part := checked.part:
            warnings += (f"{name} is long, so the gate checked only {part}. --gate full checks everything.",)
        return PreparedKernel(
            dataclasses.replace(record, gated_on=part or WHOLE, warnings=warnings), kernel.plan
        )

    def _standard(self, cell: Cell) -> Standard:
        """The same object for as long as it can be, since only another is sent to the target."""
        if isinstance(self._common, CellFailure):
            raise self._common
        if (reference := self._design.reference(self._workload, cell)) is None:
            return self._common
        return dataclasses.replace(self._common, reference=reference, source="the reference")

    @functools.cached_property
    def _common(self) -> Any:
        """The standard, or the failure that leaves every cell without one."""
        from study.targets.gate import expectation

        design, family = self._design, self._design.family
        if isinstance(family, Family):
            return expectation(family, self._workload, design.inputs(self._workload, design.baseline))
        last = CellFailure("no cell compiled")
        for cell in family.grid.cells:  # the next stands in for a baseline that does not fit or compile
            plans = design.candidates(self._workload, cell, CELL, self._target.setup.cores)
            [fit] = fit_all(self._target, [plans])
            if fit.plan and not isinstance(fit.result, CellFailure):
                try:
                    return self._by_value(cell, fit.plan)
                except CellFailure as failure:
                    if design.reference(self._workload, cell) is None:
                        return type(failure)(f"{self._name(cell)}, which is the reference, failed: {failure}")
                    last = failure
        return last

    def _name(self, cell: Cell) -> str:
        return "the baseline" if cell == self._design.baseline else cell_name(self._design.varied(cell))

    def _by_value(self, cell: Cell, plan: Plan) -> Standard:
        from study.targets.returned import ByValue

        design, name = self._design, self._name(cell)
        launch = functools.partial(self._target.observe, plan, design.inputs(self._workload, cell))
        observed, _ = attempt(self._target, name, launch)
        results = zip(plan.returned, observed.results, observed.unwritten, strict=True)
        for result, values, unwritten in results:
            if unwritten.all():
                raise DefinitionError(
                    f"{design.family.origin}: in {name}, the launcher returns {result.buffer}, which the "
                    "kernel did not write. Return the tensors that hold the kernel's result."
                )
            if values.isnan().all():
                raise DefinitionError(
                    f"{design.family.origin}: in {name}, every value of {result.buffer} is NaN, so a wrong "
                    "kernel would look right. Give the kernel inputs that have a result."
                )
        if cell != design.baseline and design.reference(self._workload, cell) is None:
            self._warnings.append(f"The baseline did not run, so results were compared with those of {name}.")
        if observed.unchecked:
            self._warnings.append(
                f"The kernel also writes {', '.join(observed.unchecked)} outside what the launcher returns, "
                "and the gate does not check those values. Return them too, unless they are scratch."
            )
        return ByValue(observed, name, design.settings.tolerance)
