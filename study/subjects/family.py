"""A kernel family as a subject: each cell is planned, given a tile that fits, and checked."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from analysis.folder.manifest import Settings
from analysis.folder.schema import CELL, OK, VARIATION, Prepared
from analysis.results import Caution, PublishedTime, ToggleInfo, VariationInfo
from study.flags import given_flags
from study.process.blame import attempt, label, reason
from study.process.forking import ForkServer
from study.process.parallel import Targets
from study.process.progress import stage
from study.process.watched import WatchedTarget
from study.subjects.family_flags import chosen_grid
from study.subjects.fitting import FittedPlan, fit_all
from study.subjects.kernel_facts import with_compiled
from study.subjects.protocol import (
    WHOLE,
    Outline,
    PreparedCell,
    Role,
    UserFiles,
    check_size,
    launch_facts,
    launch_record,
    toggle_infos,
    with_variations,
)
from study.targets.ascend_model.toolchain.choice import default_compiler
from study.targets.known import find_target
from study.targets.protocol import CellFailure, Compiled, Fact, Setup, Timing, UnknownOption
from variants.cells import Cell
from variants.errors import AblationError, DefinitionError, InputError, UnsupportedInput
from variants.family.definition import Published
from variants.family.loading import load_family, toggles_in, with_toggles
from variants.family.planning import Machine, candidate_plans
from variants.family.toggle import Toggle, Variation
from variants.family.workloads import check_bytes, choose_workloads, fields_of, make_inputs
from variants.plan import Plan, Scalar

if TYPE_CHECKING:
    import torch

    from study.gate.family import Expected

MAX_TOGGLES_WITH_VARIATIONS = 5
# Stands in for the device's number of cores while definitions are checked.
_ANY_CORES = 48
_CELL_FACTS = ("peak_bytes", "error", "rounding")  # all other facts describe the compiled kernel

_NOT_ANCHORED = "No kernel here is one whose time was published, so these estimates are the model's alone."


class FamilySubject:
    """This imports torch only when a cell is checked, so that bad flags are refused quickly."""

    def __init__(self, settings: Settings, files: UserFiles, targets: Targets) -> None:
        if stray := given_flags({"launcher", "diff"}, settings, files):
            raise InputError(
                f"--{stray[0]} goes with a launcher, FILE.py:FUNCTION. Leave it out for a family."
            )
        target = find_target(str(settings.target))
        own = [toggle for path in files.toggles for toggle in toggles_in(path)]
        self._files, self._dialect = files, target.dialect
        self._family = family = with_toggles(load_family(files.family), own)
        self._grid, settings = chosen_grid(family, target.dialect, settings, [toggle.name for toggle in own])
        self._workloads = choose_workloads(family, settings.workload or ())
        for name, workload in self._workloads.items():
            check_bytes(family, name, workload)
        self._settings = settings = dataclasses.replace(settings, workload=tuple(self._workloads))
        if target.kind == "estimated" and not settings.compiler:
            compiler = default_compiler(family.published, self._workloads)
            settings = dataclasses.replace(settings, compiler=(compiler,))
        varied = self._toggles(self._grid.varied)
        variations = [
            (t, each) for t in varied for each in t.variations if len(varied) <= MAX_TOGGLES_WITH_VARIATIONS
        ]
        _check_names([each for _, each in variations])
        self._variations = {VARIATION + each.name: each for _, each in variations}
        self.outline = Outline(
            name=family.name,
            title=family.title,
            settings=settings,
            grid=self._grid,
            toggles=toggle_infos(self._grid, map(self._info, varied)),
            workloads={
                name: {key: v if isinstance(v, Scalar) else str(v) for key, v in fields_of(each).items()}
                for name, each in self._workloads.items()
            },
            variations=tuple(VariationInfo(v.name, t.name, v.about, v.remainder) for t, v in variations),
            automated_by={toggle.name: toggle.automated_by for toggle in varied if toggle.automated_by},
        )
        check_size(self.outline, settings.blocks or settings.draws or 1)
        self._check_definitions()
        # Cached, since inputs are sent to the target's process again only if they are a new object.
        self._inputs = functools.lru_cache(2)(self._make_inputs)
        targets.idle_tasks.append(functools.partial(importlib.import_module, "torch"))

    def candidates(
        self, workload: str, cell: Cell, role: Role, cores: int, tile: int | None = None
    ) -> Iterator[Plan]:
        tile = tile or next((int(each.level_in(cell)) for each in self._grid.factors), self._settings.tile)
        yield from candidate_plans(
            self._family,
            self._workloads[workload],
            self._grid.toggles_in(cell),
            Machine(self._dialect, cores),
            tile=tile,
            variation=self._variations.get(role),
        )

    def prepare(
        self, target: WatchedTarget, workload: str, wanted: Sequence[tuple[Cell, Role]], gate: bool = True
    ) -> list[PreparedCell]:
        with stage(f"{workload}: compiling", len(wanted)) as advance:
            candidates = [self.candidates(workload, cell, role, target.setup.cores) for cell, role in wanted]
            fits = dict(zip(wanted, fit_all(target, candidates, advance), strict=True))
        self._refuse_unknown_options(fits)
        records = {
            (cell, role): _record(workload, self._grid.varied_in(cell), role, fit)
            for (cell, role), fit in fits.items()
            if role == CELL or _is_another_kernel(fit, fits[cell, CELL])
        }
        if compiled := [key for key, record in records.items() if gate and record.status == OK]:
            from study.gate.family import expectation

            expected = expectation(self._family, self._workloads[workload], self._inputs(workload))
            with stage(f"{workload}: gating", len(compiled)) as advance:
                for key in compiled:
                    records[key] = self._gated(target, workload, fits[key], records[key], expected)
                    advance()
        return [
            self._ready(workload, record, fits[cell, role].plan)
            for (cell, role), record in records.items()
            if role == CELL or records[cell, CELL].status == OK
        ]

    def restore(
        self, target: WatchedTarget, workload: str, recorded: Sequence[tuple[Cell, Prepared]]
    ) -> list[PreparedCell]:
        return [self._restored(target, workload, record) for _, record in recorded]

    def _restored(self, target: WatchedTarget, workload: str, record: Prepared) -> PreparedCell:
        """Plans the cell again from the current definitions, never from the run folder's kernel files."""
        if record.launch is None:
            return PreparedCell(record)
        try:
            plan = self._recorded_plan(target, workload, record)
        except UnsupportedInput as refusal:
            return PreparedCell(Prepared(record.on, record.role, "unsupported", reason(refusal)))
        launch = launch_record(workload, record.on, record.role, plan)
        return self._ready(workload, dataclasses.replace(record, launch=launch), plan)

    def _recorded_plan(self, target: WatchedTarget, workload: str, record: Prepared) -> Plan:
        assert record.launch
        cell = next(each for each in self._grid.cells if self._grid.varied_in(each) == record.on)
        return next(self.candidates(workload, cell, record.role, target.setup.cores, record.launch.tile))

    def count(
        self, target: WatchedTarget, server: ForkServer, workload: str, cells: Mapping[str, Prepared]
    ) -> Mapping[str, CellFailure]:
        failures = {}
        with (
            contextlib.closing(target.copy(server)) as counting,
            stage(f"{workload}: counting", len(cells)) as advance,
        ):
            for name, record in cells.items():
                try:
                    counting.call(
                        "count", self._recorded_plan(target, workload, record), self._inputs(workload), name
                    )
                except AblationError as error:  # the cell keeps its time, and only lacks counters
                    failures[name] = CellFailure(str(error))
                advance()
        return failures

    def user_files(self) -> Mapping[Path, bytes]:
        template = self._family.template
        return {template: template.read_bytes()} if self._files.family and isinstance(template, Path) else {}

    def background(self, setup: Setup) -> tuple[Sequence[PublishedTime], Sequence[Caution]]:
        published, cautions = [], []
        for name in self._workloads:
            times = self._published(name, setup)
            here = [time for time in times if self._has_kernel(time)]
            published += [PublishedTime(name, t.on, t.time_us, t.device, t.source, t.compiler) for t in here]
            anchors = [time for time in times if time.compiler == setup.compiler]
            if setup.compiler and anchors and not here and not self._settings.anchor:
                cautions.append(Caution(name, _NOT_ANCHORED))
            varied = {*self._grid.varied}
            cautions += [Caution(name, t.note) for t in here if t.note and t in anchors and t.on <= varied]
        return published, cautions

    def _published(self, name: str, setup: Setup) -> list[Published]:
        """Others' times belong beside ours only if they are of the same workload and chip."""
        return [
            time
            for time in self._family.published
            if self._family.workloads.get(time.workload) == self._workloads[name]
            and setup.device.startswith(time.chip)
        ]

    def _has_kernel(self, time: Published) -> bool:
        """Whether this run has the kernel whose time was published. With --tile, it is another kernel."""
        tiled = self._settings.tile or self._grid.factors
        return not tiled and time.on in map(frozenset, self._grid.cells)

    def _toggles(self, names: Cell) -> list[Toggle]:
        """The toggles among the names. A level, such as a tile size, is none."""
        return list(map(self._family.toggle, self._grid.toggles_in(names)))

    def _info(self, toggle: Toggle) -> ToggleInfo:
        requires, excludes = (self._grid.varied_in(names) for names in (toggle.requires, toggle.excludes))
        return ToggleInfo(toggle.name, toggle.claim, requires, excludes)

    def _make_inputs(self, workload: str) -> Mapping[str, torch.Tensor]:
        return make_inputs(self._family, self._workloads[workload], self._settings.seed or 0)

    def _check_definitions(self) -> None:
        """Plan every cell, which is when a mistake in a toggle or a template shows."""
        for workload in self._workloads:
            for cell, role in with_variations(self._grid.cells, self.outline.variations):
                try:
                    next(self.candidates(workload, cell, role, _ANY_CORES))
                except UnsupportedInput:
                    continue

    def _refuse_unknown_options(self, fits: Mapping[tuple[Cell, Role], FittedPlan]) -> None:
        """Stops at an option that the compiler does not know, and names the toggle that set it.

        The first cell with that option has the fewest toggles, so its last toggle with options is the one.
        """
        for (cell, role), fit in fits.items():
            if role == CELL and isinstance(fit.result, UnknownOption):
                setters = [toggle for toggle in self._toggles(cell) if toggle.options]
                raise DefinitionError(f"{(setters[-1] if setters else self._family).origin}: {fit.result}")

    def _gated(
        self, target: WatchedTarget, workload: str, fit: FittedPlan, record: Prepared, expected: Expected
    ) -> Prepared:
        assert fit.plan
        name, full = label(record.on, record.role), self._settings.gate == "full"
        try:
            launch = functools.partial(target.gate, fit.plan, self._inputs(workload), expected, full)
            checked, warnings = attempt(target, name, launch)
        except CellFailure as failure:
            return dataclasses.replace(record, status=failure.status, reason=reason(failure))
        warnings += tuple(f"{name}: {text}." for text in checked.warnings)
        if part := checked.part:
            warnings += (f"{name} is long, so the gate checked only {part}. --gate full checks everything.",)
        return dataclasses.replace(
            record, gated_on=part or WHOLE, warnings=warnings, facts=record.facts + checked.facts
        )

    def _ready(self, workload: str, record: Prepared, plan: Plan | None) -> PreparedCell:
        if not (plan and record.launch):
            return PreparedCell(record)
        files = {record.launch.file: plan.source}
        if record.status != OK:
            return PreparedCell(record, files)
        compiled = Compiled(
            record.code_hash, tuple(each for each in record.facts if each.name not in _CELL_FACTS)
        )

        def time(target: WatchedTarget) -> Timing:
            timing = with_compiled(target.time(plan, self._inputs(workload)), [(plan, compiled)])
            kernels = (dataclasses.replace(each, name=self._family.name) for each in timing.kernels)
            return dataclasses.replace(timing, kernels=tuple(kernels))  # one name in every cell

        return PreparedCell(record, files, time)


def _is_another_kernel(variation: FittedPlan, own: FittedPlan) -> bool:
    return not isinstance(own.result, CellFailure) and variation.plan != own.plan


def _record(workload: str, on: Cell, role: Role, fit: FittedPlan) -> Prepared:
    launch = launch_record(workload, on, role, fit.plan) if fit.plan else None
    if isinstance(fit.result, CellFailure):
        return Prepared(on, role, fit.result.status, reason(fit.result), launch)
    assert fit.plan
    held = sum(each.span * each.element_bytes for each in fit.plan.buffers)
    facts = (*launch_facts(fit.plan, fit.result), Fact("peak_bytes", held, "bytes"))
    return Prepared(on, role, launch=launch, code_hash=fit.result.code_hash, facts=facts)


def _check_names(variations: Sequence[Variation]) -> None:
    seen: dict[str, Variation] = {}
    for variation in variations:
        if first := seen.get(variation.name.lower()):
            raise DefinitionError(
                f"{variation.origin}: the name {variation.name!r} is taken by {first.origin}. Choose another."
            )
        seen[variation.name.lower()] = variation
