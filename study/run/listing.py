"""A cell as text: its source, its annotated source or its IR."""

import difflib
import itertools
import re
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from analysis.folder.manifest import Settings
from analysis.folder.schema import CELL
from study.run.design import Design, UserFiles, check_bytes, make_design
from study.run.progress import say
from study.targets.ascend_model.toolchain.choice import default_compiler
from study.targets.known import TARGETS, find_target
from study.targets.protocol import Request
from variants.cells import Cell
from variants.errors import InputError
from variants.family.definition import Family
from variants.family.grid import parse_cell
from variants.family.planning import Machine, candidate_plans
from variants.family.workloads import choose_workloads, make_inputs
from variants.plan import Dialect, Plan

# Source is shown without asking a device, so for these.
_ASSUMED = {"ascend": ("an Atlas A3", 48), "cuda": ("an H100", 132)}
_MODEL = next(name for name, known in TARGETS.items() if known.kind == "estimated")
_WIDTH = 110


@dataclass(frozen=True)
class Subject:
    """The cells to show, at one workload, of a family or a launcher."""

    cells: Sequence[Cell]
    plans: Callable[[Cell, Machine], Iterator[Plan]]
    inputs: Callable[[Cell], Mapping[str, Any]]
    dialect: Dialect  # where no target is named
    compiler: str  # where none is named: the one that a run would take


def of_family(family: Family, names: Sequence[str], workload: str | None, tile: int | None) -> Subject:
    name, sizes = _only(choose_workloads(family, [workload] if workload else []), workload)
    cells = [parse_cell(family, text) for text in names]

    def inputs(_: Cell) -> Mapping[str, Any]:
        check_bytes(family, name, sizes)
        return make_inputs(family, sizes, 0)

    return Subject(
        cells,
        lambda cell, machine: candidate_plans(family, sizes, cell, machine, tile=tile),
        inputs,
        "ascend" if all("ascend" in family.toggle(on).dialects for cell in cells for on in cell) else "cuda",
        default_compiler(family.published, [name]),
    )


def of_launcher(settings: Settings, files: UserFiles, names: Sequence[str]) -> Subject:
    design = make_design(replace(settings, target=settings.target or _MODEL), files)
    _, sizes = _only(design.workloads, " ".join(settings.workload or ()))
    return Subject(
        [_launcher_cell(design, text) for text in names],
        lambda cell, machine: design.candidates(sizes, cell, CELL, machine.cores),
        lambda cell: design.inputs(sizes, cell),
        design.target.dialect,
        default_compiler(),
    )


def _only(workloads: Mapping[str, Any], given: str | None) -> tuple[str, Any]:
    first, *others = workloads.items()
    if others:
        raise InputError(f"{given} is a group of workloads. Name one of them.")
    return first


def _launcher_cell(design: Design, text: str) -> Cell:
    """`all` has every flag on, and each factor at its last level unless the text names another."""
    grid, words = design.grid, [word.strip() for word in text.split("+")]
    levels = {f"{factor.name}={level}": factor for factor in grid.factors for level in factor.levels}
    if unknown := [word for word in words if word not in ("baseline", "all", *grid.varied, *levels)]:
        raise InputError(
            f"{unknown[0]!r} is not in the grid, which varies {', '.join(grid.varied)}. Add it with --vary."
        )
    named = [levels[word] for word in dict.fromkeys(words) if word in levels]
    if len(named) > len(set(named)):
        raise InputError(f"{text} names two levels of one factor. Choose one.")
    if "all" in words:
        words += grid.toggles_in(grid.varied)
        words += [list(factor.switches)[-1] for factor in grid.factors if factor not in named]
    return design.cell(word for word in words if word in grid.varied)


def listings(subject: Subject, target: str | None, request: Request, ir: bool) -> list[str]:
    """One text for each cell. Two cells are for comparing, so their sources are left plain."""
    needs_model = ir or request != Request()
    name = target or (_MODEL if needs_model else None)
    if name == _MODEL:
        return _compiled(subject, request, ir)
    if needs_model:
        raise InputError(f"--ir, --chip, --cache and --compiler need --target {_MODEL}, not {target}.")
    dialect = find_target(name).dialect if name else subject.dialect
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


def _compiled(subject: Subject, request: Request, ir: bool) -> list[str]:
    from study.process.watched import WatchedTarget
    from study.run.fitting import first_fit

    inputs = subject.inputs(subject.cells[0])
    compiler = subject.compiler if request.compiler is None else request.compiler
    with WatchedTarget(_MODEL, replace(request, compiler=compiler)) as target:
        setup = target.setup
        machine = Machine(setup.dialect, setup.cores)
        explaining = not ir and len(subject.cells) == 1
        if not explaining:  # an explanation says these itself
            say(f"Compiler: {setup.compiler}{' (reconstructed)' * setup.reconstructed}.")
            for warning in setup.warnings:
                say(f"Warning: {warning}")
        plans = [first_fit(target, subject.plans(cell, machine))[0] for cell in subject.cells]
        if explaining:
            return [target.call("explain", plans[0], inputs)]
        if not ir:
            return [_with_launch(plan, setup.device) for plan in plans]
        texts = [target.call("final_ir", plan) for plan in plans]
        return texts if len(plans) == 1 else [_without_locations(text) for text in texts]


def _without_locations(ir: str) -> str:
    return re.sub(r"(?m)^#loc.*\n| loc\((?:#loc\d*|[^()]*)\)", "", ir)


def _with_launch(plan: Plan, device: str) -> str:
    values = {**plan.scalars, **plan.constants, **plan.options}
    arguments = [at.buffer for at in plan.pointers.values()] + [
        f"{name}={value!r}" for name, value in values.items()
    ]
    call = f"{plan.kernel}[{plan.launch_grid}]({', '.join(arguments)})"
    lines = [f"# Launch on {device}:"]
    lines += textwrap.wrap(call, _WIDTH, initial_indent="#   ", subsequent_indent="#       ")
    lines += [f"#   {b.name}: {b.dtype}, shape {b.shape}, strides {b.strides}" for b in plan.buffers]
    return plan.source + "\n\n" + "\n".join(lines) + "\n"
