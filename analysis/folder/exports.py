"""Writing timings.csv and facts.csv. They are made from a run's record, and no run is read from them."""

import csv
import functools
import io
import shlex
from collections.abc import Iterable, Sequence

from analysis.folder import files
from analysis.folder.manifest import Manifest
from analysis.folder.record import FACT_COLUMNS, RawRecord, Row, timing_columns
from analysis.results import Background, label_column
from analysis.saving import guarded


def _labels_of(grid: Background) -> dict[str, str]:
    """The columns that follow `reason` in timings.csv, so that the file can stand alone."""
    firsts = {f"{toggle.factor}={toggle.first_level}": None for toggle in grid.toggles if toggle.factor}
    return {
        "compiler": grid.compiler,
        "compiler_note": "reconstructed" if grid.reconstructed else "",
        "timing": grid.timing,
        "held_on": shlex.join(grid.held_on),
        "first_levels": shlex.join(firsts),
        "model_version": grid.model_version,
    }


# The names of those columns.
LABELS = tuple(_labels_of(Background(toggles=())))


def csv_bytes(rows: Iterable[Row]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_field, row) for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


@functools.lru_cache(maxsize=4096)
def _field(value: str | float | None) -> str:
    return guarded(value) if isinstance(value, str) else "" if value is None else f"{value:.12g}"


class Exports:
    """A run exports after every block, so each block's rows are turned into text only once."""

    def __init__(self, labels: Sequence[str] = LABELS) -> None:
        self._labels = labels
        self._block_texts: dict[tuple[str, str, int], bytes] = {}

    def tables(self, manifest: Manifest, records: Sequence[RawRecord]) -> dict[str, bytes]:
        """By file name. There are none until a block has been timed."""
        labels = [_labels_of(manifest.background(record.part)) for record in records]
        used = [name for name in self._labels if any(own[name] for own in labels)]
        used_in_facts = ["compiler"] if "compiler" in used else []
        timings: list[bytes] = []
        facts: list[Row] = [(*FACT_COLUMNS, *used_in_facts)]
        for record, own in zip(records, labels, strict=True):
            timings += [
                self._block_text(manifest, record, workload, block, [own[name] for name in used])
                for workload, block in record.timed_blocks(manifest)
            ]
            facts += [(*row, *(own[name] for name in used_in_facts)) for row in record.facts()]
        if not timings:
            return {}
        toggles = [toggle.name for toggle in manifest.toggles]
        header = (*timing_columns(toggles), *(label_column(name, toggles) for name in used))
        return {files.FACTS: csv_bytes(facts), files.TIMINGS: b"".join([csv_bytes([header]), *timings])}

    def _block_text(
        self, manifest: Manifest, record: RawRecord, workload: str, block: int, labels: Row
    ) -> bytes:
        key = record.part.prefix, workload, block
        if key not in self._block_texts:
            rows = record.timings(manifest.toggles, workload, block)
            self._block_texts[key] = csv_bytes((*row, *labels) for row in rows)
        return self._block_texts[key]
