"""Writing a run as it goes. A block's JSON is the record; the manifest and the tables follow from it."""

import csv
import dataclasses
import functools
import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from analysis.folder import files
from analysis.folder.manifest import LABELS, Manifest, encode_manifest, labels_of
from analysis.folder.record import FACT_COLUMNS, RawRecord, Row, timing_columns
from analysis.folder.schema import rounded
from analysis.folder.target import Setup
from analysis.folder.writing import write_bytes
from analysis.results import label_column
from analysis.saving import guarded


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


class Recorder:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder = folder
        self.manifest = manifest
        self.records = [RawRecord(part) for part in manifest.parts]
        self._hashes = dict(manifest.files)
        self._timing_rows: dict[tuple[str, str, int], tuple[int, bytes]] = {}

    def update(self, **changes: Any) -> None:
        """Change the manifest, bring it up to date with the records' parts, and write it."""
        first, *others = (record.part for record in self.records)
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
        labels = [labels_of(self.manifest.background(record.part)) for record in self.records]
        columns = [name for name in LABELS if any(own[name] for own in labels)]
        compiler = ["compiler"] if "compiler" in columns else []
        toggles = [toggle.name for toggle in self.manifest.toggles]
        header = (*timing_columns(toggles), *(label_column(name, toggles) for name in columns))
        timings: list[bytes] = []
        facts: list[Row] = [(*FACT_COLUMNS, *compiler)]
        for record, own in zip(self.records, labels, strict=True):
            blocks = [
                self._block_rows(record, name, block, [own[column] for column in columns])
                for name in self.manifest.workloads
                for block in sorted(record.blocks[name])
            ]
            record.part = dataclasses.replace(record.part, timing_rows=sum(count for count, _ in blocks))
            timings += [text for _, text in blocks]
            facts += [(*row, *map(own.get, compiler)) for row in record.facts()]
        self.update(finished=False)
        if timings:
            write_bytes(self.folder, files.FACTS, csv_bytes(facts))
            write_bytes(self.folder, files.TIMINGS, b"".join([csv_bytes([header]), *timings]))

    def _block_rows(self, record: RawRecord, workload: str, block: int, labels: Row) -> tuple[int, bytes]:
        key = record.part.prefix, workload, block
        if key not in self._timing_rows:
            rows = [(*row, *labels) for row in record.timings(self.manifest.toggles, workload, block)]
            self._timing_rows[key] = len(rows), csv_bytes(rows)
        return self._timing_rows[key]
