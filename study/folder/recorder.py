"""Writing a run as it goes. A block's JSON is the record; the manifest and the tables follow from it."""

import csv
import dataclasses
import functools
import io
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from analysis.readers import run_files as files
from analysis.readers.recorded import LABELS, timing_columns
from analysis.readers.run_folder import FACT_COLUMNS
from analysis.readers.run_manifest import CompilerPart, Manifest, RecordedSetup
from analysis.results import ToggleInfo, label_column
from analysis.saving import guarded
from study.folder.files import write_bytes
from study.folder.schema import (
    CONTROL,
    OK,
    Outcome,
    Prepared,
    encode_manifest,
    read_block,
    read_plans,
    rounded,
)
from study.targets.protocol import Setup
from variants.cells import cell_name

COMPILED = "compiled"  # the kind of a fact that needs neither a clock nor a constant
Row = Sequence[str | float | None]


def csv_bytes(rows: Iterable[Row]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_field, row) for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


@functools.lru_cache(maxsize=4096)
def _field(value: str | float | None) -> str:
    return guarded(value) if isinstance(value, str) else "" if value is None else f"{value:.12g}"


def draws_table(setup: Setup) -> bytes:
    rows = zip(*setup.draws.values(), strict=True)
    numbered = ((draw, *(rounded(value) for value in row)) for draw, row in enumerate(rows, start=1))
    return csv_bytes([("draw", *setup.draws), *numbered])


@dataclass
class Ledger:
    """What one compiler has given so far, by workload."""

    part: CompilerPart
    prepared: dict[str, Sequence[Prepared]] = field(default_factory=dict)
    blocks: dict[str, dict[int, Sequence[Outcome]]] = field(default_factory=lambda: defaultdict(dict))

    @property
    def setup(self) -> RecordedSetup:
        assert self.part.setup
        return self.part.setup

    def load(self, folder: files.Place, manifest: Manifest, usable: Callable[[str], bool]) -> None:
        """Read the plans and blocks whose names are `usable`."""
        for name in manifest.workloads:
            if usable(file := self.part.prefix + files.plans_file(name)):
                self.prepared[name] = read_plans(folder, file)
            for block in range(1, min(manifest.settings.blocks or 1, len(manifest.files) + 1) + 1):
                if usable(file := self.part.prefix + files.block_file(name, block)):
                    self.blocks[name][block] = read_block(folder, file, self.setup)

    def outcomes(self, workload: str) -> list[Outcome]:
        return [outcome for _, block in sorted(self.blocks[workload].items()) for outcome in block]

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
        for workload, kernels in self.prepared.items():
            values: dict[tuple[str, ...], list[float]] = defaultdict(list)
            sources: Mapping[str, Sequence[Prepared | Outcome]] = {
                COMPILED: kernels,
                self.setup.kind: [each for each in self.outcomes(workload) if each.role != CONTROL],
            }
            for kind, records in sources.items():
                for each in records:
                    for fact in each.facts:
                        values[cell_name(each.on), each.role, kind, fact.name, fact.unit].append(fact.value)
            for (*labels, unit), repeats in values.items():
                yield (workload, *labels, statistics.median(repeats), unit)

    def warnings(self) -> Iterator[str]:
        for workload, kernels in self.prepared.items():
            own = dict.fromkeys(warning for kernel in kernels for warning in kernel.warnings)
            yield from (f"{warning} (workload {workload})" for warning in own)
            timed = [outcome for outcome in self.outcomes(workload) if outcome.status == OK]
            counts = Counter(warning for outcome in timed for warning in set(outcome.warnings))
            for warning, count in sorted(counts.items()):
                yield f"{warning} ({count} of {len(timed)} timings of workload {workload})"


class Recorder:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder = folder
        self.manifest = manifest
        self.ledgers = [Ledger(part) for part in manifest.parts]
        self._hashes = dict(manifest.files)
        self._timing_rows: dict[tuple[str, str, int], tuple[int, bytes]] = {}

    def update(self, **changes: Any) -> None:
        """Change the manifest, bring it up to date with the ledgers' parts, and write it."""
        first, *others = (ledger.part for ledger in self.ledgers)
        self.manifest = dataclasses.replace(
            self.manifest, **vars(first), other_compilers=tuple(others), files=dict(self._hashes), **changes
        )
        write_bytes(self.folder, files.MANIFEST, encode_manifest(self.manifest))

    def write(self, name: str, data: bytes) -> None:
        """Write a file whose hash the manifest keeps."""
        write_bytes(self.folder, name, data)
        self.adopt(name, data)

    def adopt(self, name: str, data: bytes) -> None:
        self._hashes[name] = files.digest(data)

    def write_tables(self) -> None:
        """The manifest comes first, so that no time can be read without its warnings."""
        labels = [self.manifest.background(ledger.part).labels() for ledger in self.ledgers]
        columns = [name for name in LABELS if any(own[name] for own in labels)]
        compiler = ["compiler"] * ("compiler" in columns)
        toggles = [toggle.name for toggle in self.manifest.toggles]
        header = (*timing_columns(toggles), *(label_column(name, toggles) for name in columns))
        timings: list[bytes] = []
        facts: list[Row] = [(*FACT_COLUMNS, *compiler)]
        for ledger, own in zip(self.ledgers, labels, strict=True):
            blocks = [
                self._block_rows(ledger, name, block, [own[column] for column in columns])
                for name in self.manifest.workloads
                for block in sorted(ledger.blocks[name])
            ]
            ledger.part = dataclasses.replace(ledger.part, timing_rows=sum(count for count, _ in blocks))
            timings += [text for _, text in blocks]
            facts += [(*row, *map(own.get, compiler)) for row in ledger.facts()]
        self.update(finished=False)
        if timings:
            write_bytes(self.folder, files.FACTS, csv_bytes(facts))
            write_bytes(self.folder, files.TIMINGS, b"".join([csv_bytes([header]), *timings]))

    def _block_rows(self, ledger: Ledger, workload: str, block: int, labels: Row) -> tuple[int, bytes]:
        key = ledger.part.prefix, workload, block
        if key not in self._timing_rows:
            rows = [(*row, *labels) for row in ledger.timings(self.manifest.toggles, workload, block)]
            self._timing_rows[key] = len(rows), csv_bytes(rows)
        return self._timing_rows[key]
