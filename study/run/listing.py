"""A cell as text: its source, its annotated source or its IR."""

import difflib
import itertools
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from study.targets.known import TARGETS, find_target
from study.targets.protocol import Request
from variants.cells import Cell
from variants.errors import InputError
from variants.family import Family
from variants.plan import Dialect, Plan
from variants.planning import Machine, candidate_plans

# Source is shown without asking a device, so for these.
_ASSUMED = {"ascend": ("an Atlas A3", 48), "cuda": ("an H100", 132)}
_MODEL = next(name for name, known in TARGETS.items() if known.kind == "estimated")
_WIDTH = 110


@dataclass(frozen=True)
class Subject:
    family: Family
    workload_name: str
    workload: Any
    cells: Sequence[Cell]
    tile: int | None

    def plans(self, cell: Cell, machine: Machine) -> Iterator[Plan]:
        return candidate_plans(self.family, self.workload, cell, machine, tile=self.tile)


def listings(subject: Subject, target: str | None, request: Request, ir: bool) -> list[str]:
    """One text for each cell. Two cells are for comparing, so their sources are left plain."""
    needs_model = ir or request != Request()
    name = target or (_MODEL if needs_model else None)
    if name == _MODEL:
        return _compiled(subject, request, ir)
    if needs_model:
        raise InputError(f"--ir, --chip and --cache need --target {_MODEL}, not {target}.")
    dialect = find_target(name).dialect if name else _only_dialect(subject)
    device, cores = _ASSUMED[dialect]
    texts = []
    for cell in subject.cells:
        plan, *narrower = itertools.islice(subject.plans(cell, Machine(dialect, cores)), 2)
        caveat = ", if this tile fits on chip" if narrower and dialect == "ascend" else ""
        texts.append(_with_launch(plan, f"{device} ({cores} cores){caveat}"))
    return texts


def difference(names: Sequence[str], texts: Sequence[str]) -> str:
    before, after = (text.splitlines() for text in texts)
    return "\n".join(difflib.unified_diff(before, after, names[0], names[1], lineterm="")) or "No difference."


def _only_dialect(subject: Subject) -> Dialect:
    toggles = [subject.family.toggle(name) for cell in subject.cells for name in cell]
    return "ascend" if all("ascend" in toggle.dialects for toggle in toggles) else "cuda"


def _compiled(subject: Subject, request: Request, ir: bool) -> list[str]:
    from study.process.watched import WatchedTarget
    from study.run.design import check_bytes
    from study.run.fitting import first_fit
    from variants.workloads import make_inputs

    check_bytes(subject.family, subject.workload_name, subject.workload)
    with WatchedTarget(_MODEL, request) as target:
        machine = Machine(target.setup.dialect, target.setup.cores)
        plans = [first_fit(target, subject.plans(cell, machine))[0] for cell in subject.cells]
        if ir:
            texts = [target.call("final_ir", plan) for plan in plans]
            return texts if len(plans) == 1 else [_without_locations(text) for text in texts]
        if len(plans) > 1:
            return [_with_launch(plan, target.setup.device) for plan in plans]
        return [target.call("explain", plans[0], make_inputs(subject.family, subject.workload, request.seed))]


def _without_locations(ir: str) -> str:
    return re.sub(r"(?m)^#loc.*\n| loc\((?:#loc\d*|[^()]*)\)", "", ir)


def _with_launch(plan: Plan, device: str) -> str:
    values = {**plan.scalars, **plan.constants, **plan.options}
    arguments = [buffer.name for buffer in plan.buffers] + [
        f"{name}={value!r}" for name, value in values.items()
    ]
    call = f"{plan.kernel}[{plan.launch_grid}]({', '.join(arguments)})"
    lines = [f"# Launch on {device}:"]
    lines += textwrap.wrap(call, _WIDTH, initial_indent="#   ", subsequent_indent="#       ")
    lines += [f"#   {b.name}: {b.dtype}, shape {b.shape}, strides {b.strides}" for b in plan.buffers]
    return plan.source + "\n\n" + "\n".join(lines) + "\n"
