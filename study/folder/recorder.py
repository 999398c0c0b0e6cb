"""Writing a run as it goes. A block's JSON is the record; the manifest and the tables follow from it."""

import csv
import dataclasses
import io
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from analysis.readers.recorded import timing_columns
from analysis.saving import guarded
from study.folder import files
from study.folder.manifest import CONTROL, OK, Manifest, Outcome, Prepared, encode, rounded
from study.targets.protocol import Setup
from variants.cells import cell_name

COMPILED = "compiled"  # the kind of a fact that needs neither a clock nor a constant
FACT_COLUMNS = ("workload", "cell", "role", "kind", "name", "value", "unit")
Row = Sequence[str | float | None]


def csv_bytes(rows: Iterable[Row]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_field, row) for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def _field(value: str | float | None) -> str:
    return guarded(value) if isinstance(value, str) else "" if value is None else f"{value:.12g}"


def draws_table(setup: Setup) -> bytes:
    rows = zip(*setup.draws.values(), strict=True)
    numbered = ((draw, *(rounded(value) for value in row)) for draw, row in enumerate(rows, start=1))
    return csv_bytes([("draw", *setup.draws), *numbered])


class Recorder:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder = folder
        self.manifest = manifest
        self.prepared: dict[str, Sequence[Prepared]] = {}
        self.blocks: dict[str, dict[int, Sequence[Outcome]]] = defaultdict(dict)
        self._hashes = dict(manifest.files)
        self._timing_rows: dict[tuple[str, int], tuple[int, bytes]] = {}

    def update(self, **changes: Any) -> None:
        """Change the manifest, and write it."""
        self.manifest = dataclasses.replace(self.manifest, files=dict(self._hashes), **changes)
        files.write_bytes(self.folder, files.MANIFEST, encode(self.manifest))

    def write(self, name: str, data: bytes) -> None:
        """Write a file whose hash the manifest keeps."""
        files.write_bytes(self.folder, name, data)
        self.adopt(name, data)

    def adopt(self, name: str, data: bytes) -> None:
        self._hashes[name] = files.digest(data)

    def write_tables(self, **changes: Any) -> None:
        """The manifest comes first, so that no time can be read without its warnings."""
        keys = [(name, block) for name in self.manifest.workloads for block in sorted(self.blocks[name])]
        for key in keys:
            if key not in self._timing_rows:
                rows = list(self.timings(*key))
                self._timing_rows[key] = len(rows), csv_bytes(rows)
        count = sum(self._timing_rows[key][0] for key in keys)
        self.update(warnings=tuple(self._warnings()), timing_rows=count, finished=False, **changes)
        if keys:
            header = csv_bytes([timing_columns([toggle.name for toggle in self.manifest.toggles])])
            timings = b"".join([header, *(self._timing_rows[key][1] for key in keys)])
            files.write_bytes(self.folder, files.FACTS, csv_bytes([FACT_COLUMNS, *self.facts()]))
            files.write_bytes(self.folder, files.TIMINGS, timings)

    def outcomes(self, workload: str) -> list[Outcome]:
        return [outcome for _, block in sorted(self.blocks[workload].items()) for outcome in block]

    def timings(self, workload: str, block: int) -> Iterator[Row]:
        setup = self.manifest.setup
        assert setup
        for outcome in self.blocks[workload][block]:
            switches = (int(toggle.name in outcome.on) for toggle in self.manifest.toggles)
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
        assert self.manifest.setup
        for workload, kernels in self.prepared.items():
            values: dict[tuple[str, ...], list[float]] = defaultdict(list)
            sources: Mapping[str, Sequence[Prepared | Outcome]] = {
                COMPILED: kernels,
                self.manifest.setup.kind: [each for each in self.outcomes(workload) if each.role != CONTROL],
            }
            for kind, records in sources.items():
                for record in records:
                    for fact in record.facts:
                        values[cell_name(record.on), record.role, kind, fact.name, fact.unit].append(
                            fact.value
                        )
            for (*labels, unit), repeats in values.items():
                yield (workload, *labels, statistics.median(repeats), unit)

    def _warnings(self) -> Iterator[str]:
        for workload, kernels in self.prepared.items():
            yield from (
                f"{warning} (workload {workload})" for kernel in kernels for warning in kernel.warnings
            )
            timed = [outcome for outcome in self.outcomes(workload) if outcome.status == OK]
            counts = Counter(warning for outcome in timed for warning in set(outcome.warnings))
            for warning, count in sorted(counts.items()):
                yield f"{warning} ({count} of {len(timed)} timings of workload {workload})"
