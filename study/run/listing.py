"""A cell as text: its source, its annotated source or its IR."""

import dataclasses
import difflib
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from analysis.folder.manifest import Settings
from analysis.report.setting import describe_compiler
from study.flags import given_flags
from study.process.parallel import Targets
from study.process.progress import say
from study.process.watched import WatchedTarget
from study.run.design import Design, make_design
from study.subjects.fitting import first_fit
from study.subjects.launcher import LauncherSubject
from study.subjects.protocol import UserFiles
from study.targets.ascend_model.toolchain.choice import default_compiler
from study.targets.ascend_output import without_locations
from study.targets.known import TARGETS, find_target
from variants.cells import Cell
from variants.errors import InputError
from variants.family.grid import parse_cell
from variants.family.loading import load_family
from variants.family.planning import Machine, candidate_plans
from variants.family.workloads import check_bytes, choose_workloads, make_inputs
from variants.plan import Dialect, Plan, launch_text

# Showing source opens no target, so each dialect assumes this device and number of cores.
_ASSUMED = {"ascend": ("an Atlas A3", 48), "cuda": ("an H100", 132)}
_MODEL = next(name for name, known in TARGETS.items() if known.kind == "estimated")


def of_family(
    settings: Settings, files: UserFiles, names: Sequence[str], ir: bool, timeout_s: float
) -> list[str]:
    """One text for each cell. Two cells will be diffed, so their sources get no annotations."""
    if stray := ["vary"] if settings.vary else given_flags({"launcher", "diff"}, settings):
        raise InputError(
            f"--{stray[0]} goes with a launcher here. For a family, name the toggles in the cell."
        )
    family = load_family(files.family, files.toggles)
    name, sizes = _only(choose_workloads(family, settings.workload or ()), " ".join(settings.workload or ()))
    cells, target = [parse_cell(family, text) for text in names], _target(settings, ir)

    def plans(cell: Cell, dialect: Dialect, cores: int) -> Any:
        return candidate_plans(family, sizes, cell, Machine(dialect, cores), tile=settings.tile)

    if target == _MODEL or ir:
        check_bytes(family, name, sizes)
        usual = (default_compiler(family.published, [name]),) if target == _MODEL else None
        with Targets(timeout_s) as targets:
            [opened] = targets.open(
                dataclasses.replace(settings, target=target, compiler=settings.compiler or usual)
            )
            fitted = [
                first_fit(opened, plans(cell, opened.setup.dialect, opened.setup.cores))[0] for cell in cells
            ]
            if not ir and len(cells) == 1:
                return [opened.call("explain", fitted[0], make_inputs(family, sizes, 0))]
            return _plain(opened, [[plan] for plan in fitted], ir)
    for_ascend = all("ascend" in family.toggle(on).dialects for cell in cells for on in cell)
    dialect = find_target(target or ("npu" if for_ascend else "cuda")).dialect
    device, cores = _ASSUMED[dialect]
    texts = []
    for cell in cells:
        plan, *narrower = itertools.islice(plans(cell, dialect, cores), 2)
        caveat = ", if this tile fits on chip" if narrower and dialect == "ascend" else ""
        texts.append(_with_launch(plan, f"{device} ({cores} cores){caveat}"))
    return texts


def of_launcher(
    settings: Settings, files: UserFiles, names: Sequence[str], ir: bool, timeout_s: float
) -> list[str]:
    """One text for each cell, with each of its Triton launches."""
    target = _target(settings, ir)
    explain = (not ir and len(names) == 1) if target == _MODEL else ir
    with Targets(timeout_s) as targets:
        design = make_design(dataclasses.replace(settings, target=target or _MODEL), files, targets)
        subject, [opened] = design.subject, targets.open(design.settings)
        assert isinstance(subject, LauncherSubject)
        workload, _ = _only(design.workloads, " ".join(settings.workload or ()))
        cells = [subject.launches(opened, workload, _launcher_cell(design, text), explain) for text in names]
        if explain:
            texts = ["\n\n".join(dict.fromkeys(ran.explanation for ran in launches)) for launches in cells]
            texts = list(map(_comparable, texts)) if cells[1:] else texts
        else:
            texts = _plain(opened, [[ran.plan for ran in launches] for launches in cells], ir)
    return [text or "# This cell launches no Triton kernel." for text in texts]


def _target(settings: Settings, ir: bool) -> str | None:
    for_the_model = settings.chip or settings.cache or settings.compiler
    if not for_the_model and (not ir or settings.target == "cuda"):
        return settings.target
    if settings.target not in (None, _MODEL):
        flags = "--chip, --cache and --compiler need" if for_the_model else "--ir needs --target cuda or"
        raise InputError(f"{flags} --target {_MODEL}, not {settings.target}.")
    return _MODEL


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
    return (*grid.held_on, *(name for name in grid.varied if name in words))


def difference(names: Sequence[str], texts: Sequence[str]) -> str:
    before, after = (text.splitlines() for text in texts)
    return "\n".join(difflib.unified_diff(before, after, names[0], names[1], lineterm="")) or "No difference."


def _plain(target: WatchedTarget, cells: Sequence[Sequence[Plan]], ir: bool) -> list[str]:
    """The source or the IR of each cell's launches."""
    setup = target.setup
    if setup.compiler:
        say(f"Made by the {describe_compiler(setup)}.")
    for warning in setup.warnings:
        say(f"Warning: {warning}")
    texts = []
    for plans in cells:
        parts = [target.call("final_ir", plan) if ir else _with_launch(plan, setup.device) for plan in plans]
        texts.append("\n\n".join(dict.fromkeys(parts)))
    return list(map(_comparable, texts)) if ir and len(cells) > 1 else texts


def _comparable(ir: str) -> str:
    """The IR without source locations or SSA numbers. One added line would change them all in a diff."""
    unplaced = without_locations(ir)
    return re.sub(r"(?<=%)\d+\b", "_", re.sub(r"(%[A-Za-z]\w*)_\d+\b", r"\1", unplaced))


def _with_launch(plan: Plan, device: str) -> str:
    return f"{plan.source}\n\n# Launch on {device}:\n{launch_text(plan)}"
