"""One compiler's raw record, and the rows, warnings and summaries that follow from it."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from analysis.folder import files
from analysis.folder.doubts import cells_cautions, cells_warnings, timings_warnings, with_lines_of_the_ends
from analysis.folder.manifest import CompilerPart, Manifest
from analysis.folder.schema import (
    CELL,
    CONTROL,
    OK,
    CellRecord,
    Outcome,
    Prepared,
    cell_name,
    read_block,
    read_plans,
)
from analysis.folder.target import Setup
from analysis.results import HOST_TIME, RESERVED_COLUMNS, Caution, KernelTime, Level, ToggleInfo

FACT_COLUMNS = ("workload", "cell", "role", "kind", "name", "value", "unit")
COMPILED = "compiled"  # the kind of a fact that is known before timing: neither measured nor estimated

Row = Sequence[str | float | None]
Entries = Iterable[tuple[str, CellRecord]]  # each with its workload


def timing_columns(toggles: Sequence[str]) -> tuple[str, ...]:
    at = RESERVED_COLUMNS.index("role")
    return (*RESERVED_COLUMNS[:at], *toggles, *RESERVED_COLUMNS[at:])


@dataclass
class RawRecord:
    """The prepared cells and timed blocks that one compiler has so far, by workload."""

    part: CompilerPart
    prepared: dict[str, Sequence[Prepared]] = field(default_factory=dict)
    blocks: dict[str, dict[int, Sequence[Outcome]]] = field(default_factory=lambda: defaultdict(dict))

    @property
    def setup(self) -> Setup:
        assert self.part.setup
        return self.part.setup

    def load(self, folder: files.FolderOrZip, manifest: Manifest, usable: Callable[[str], bool]) -> None:
        """Read the plans and blocks whose names are `usable`."""
        # Whatever `blocks` was edited to, a run has at most one block that its manifest does not list.
        most_blocks = min(manifest.settings.blocks or 1, len(manifest.files) + 1)
        for name in manifest.workloads:
            if usable(file := self.part.prefix + files.plans_file(name)):
                self.prepared[name] = read_plans(folder, file)
            for block in range(1, most_blocks + 1):
                if usable(file := self.part.prefix + files.block_file(name, block)):
                    self.blocks[name][block] = read_block(folder, file, self.setup, manifest.toggles)

    def timed_blocks(self, manifest: Manifest) -> list[tuple[str, int]]:
        """Each block's workload and number, in the order of timings.csv."""
        return [(name, block) for name in manifest.workloads for block in sorted(self.blocks.get(name, ()))]

    def outcomes(self, workload: str) -> list[Outcome]:
        return [outcome for _, block in sorted(self.blocks.get(workload, {}).items()) for outcome in block]

    def entries(self) -> Iterator[tuple[str, CellRecord]]:
        """All that it holds, each with its workload."""
        for workload in {**self.prepared, **self.blocks}:
            for each in (*self.prepared.get(workload, ()), *self.outcomes(workload)):
                yield workload, each

    def timings(self, toggles: Sequence[ToggleInfo], workload: str, block: int) -> Iterator[Row]:
        setup = self.setup
        for outcome in self.blocks[workload][block]:
            switches = (int(toggle.name in outcome.on) for toggle in toggles)
            labels = (workload, setup.target, setup.kind, setup.cache, cell_name(outcome.on))
            start: Row = (*labels, *switches, outcome.role)
            measured = setup.kind == "measured"
            if outcome.status != OK:
                yield (*start, block if measured else None, None, outcome.status, None, outcome.reason)
            elif measured:
                yield (*start, block, None, OK, statistics.median(outcome.samples_us), "")
            else:
                yield from ((*start, None, draw, OK, us, "") for draw, us in enumerate(outcome.samples_us, 1))

    def facts(self) -> Iterator[Row]:
        for workload in {**self.prepared, **self.blocks}:
            values: dict[tuple[str, ...], list[float]] = defaultdict(list)
            sources: Mapping[str, Sequence[CellRecord]] = {
                COMPILED: self.prepared.get(workload, ()),
                self.setup.kind: [each for each in self.outcomes(workload) if each.role != CONTROL],
            }
            for kind, records in sources.items():
                for each in records:
                    for fact in each.facts:
                        values[cell_name(each.on), each.role, kind, fact.name, fact.unit].append(fact.value)
            for (*labels, unit), repeats in values.items():
                yield (workload, *labels, statistics.median(repeats), unit)

    def host_us(self) -> dict[tuple[str, str, str, int], float]:
        blocks = ((workload, *each) for workload, own in self.blocks.items() for each in own.items())
        return host_times(
            (workload, block, each) for workload, block, outcomes in blocks for each in outcomes
        )

    def warnings(self) -> Iterator[str]:
        yield from cells_warnings(self.prepared)
        yield from timings_warnings({workload: self.outcomes(workload) for workload in self.prepared})

    def cautions(self, toggles: Sequence[ToggleInfo]) -> tuple[Caution, ...]:
        if changes := [toggle.name for toggle in toggles if toggle.diff]:
            return tuple(cells_cautions(with_lines_of_the_ends(list(self.entries()), changes)))
        return tuple(cells_cautions(self.entries()))


def read_records(folder: files.FolderOrZip, manifest: Manifest) -> list[RawRecord]:
    """One for each compiler, from the plans and blocks that are as the run wrote them."""

    def is_intact(name: str) -> bool:
        return name in manifest.files and files.digest_of(folder, name) == manifest.files[name]

    records = [RawRecord(part) for part in manifest.parts]
    for record in records:
        record.load(folder, manifest, is_intact)
    return records


def host_times(timed: Iterable[tuple[str, int, Outcome]]) -> dict[tuple[str, str, str, int], float]:
    """By workload, cell, role and block."""
    return {
        (workload, cell_name(each.on), each.role, block): fact.value
        for workload, block, each in timed
        for fact in each.facts
        if fact.name == HOST_TIME
    }


def tuned_values(entries: Entries) -> dict[tuple[str, str], Mapping[str, Level]]:
    return {
        (workload, cell_name(each.on)): each.tuned
        for workload, each in entries
        if each.tuned and each.role == CELL
    }


def kernel_times(entries: Entries) -> dict[tuple[str, str], tuple[KernelTime, ...]]:
    """Each cell's kernels, with their medians over the blocks that have them, and their counters."""
    counters: dict[tuple[str, str], Mapping[str, Mapping[str, float]]] = defaultdict(dict)
    found: dict[tuple[str, str], dict[str, list[KernelTime]]] = defaultdict(lambda: defaultdict(list))
    for workload, each in entries:
        if isinstance(each, Prepared) and each.role == CELL:
            counters[workload, cell_name(each.on)] = each.counters
        if isinstance(each, Outcome) and each.role == CELL:
            for kernel in each.kernels:
                found[workload, cell_name(each.on)][kernel.name].append(kernel)
    for cell, kernels in found.items():
        if len(kernels) == len(counters[cell]) == 1:  # a generated kernel is recorded by its family's name
            counters[cell] = dict(zip(kernels, counters[cell].values(), strict=True))
    return {
        cell: tuple(_median(repeats, counters[cell].get(name, {})) for name, repeats in kernels.items())
        for cell, kernels in found.items()
    }


def _median(repeats: Sequence[KernelTime], counters: Mapping[str, float]) -> KernelTime:
    """One kernel's medians over the blocks. Its other fields are from the block with the middle time."""
    middle = sorted(repeats, key=lambda each: each.us)[len(repeats) // 2]
    return replace(
        middle,
        calls=statistics.median_low(each.calls for each in repeats),
        us=statistics.median(each.us for each in repeats),
        rough=any(each.rough for each in repeats),
        facts={**middle.facts, **counters},
    )
