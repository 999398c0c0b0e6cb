"""Holding a run's tables to its raw record. They have no hash, because a spreadsheet may have saved them."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from analysis.folder import files
from analysis.folder.files import DamagedRun, Place
from analysis.folder.manifest import Manifest
from analysis.folder.record import FACT_COLUMNS, RawRecord, timing_columns
from analysis.folder.tables import REBUILD
from analysis.results import Results

_SAVED_AGAIN = 1e-4  # a spreadsheet may round this much


def audit(
    folder: Place, manifest: Manifest, record: RawRecord, results: Results, damaged: Collection[str]
) -> None:
    blocks = [(name, block) for name, own in record.blocks.items() for block in own]
    rows = [row for key in blocks for row in record.timings(manifest.toggles, *key)]
    recorded = pd.DataFrame(rows, columns=timing_columns([toggle.name for toggle in manifest.toggles]))
    found, repeat = results.timings, "block" if "block" in results.timings else "draw"
    witnessed = pd.MultiIndex.from_frame(found.assign(block=found.get("block", 1))[["workload", "block"]])
    keys = ["workload", "cell", "role", repeat]
    _compare(folder / files.TIMINGS, found[witnessed.isin(blocks)], recorded, keys, "time_us")

    if manifest.finished and not any(name.endswith(".json") for name in damaged):
        facts = pd.DataFrame(list(record.facts()), columns=FACT_COLUMNS)
        keys = [column for column in FACT_COLUMNS if column != "value"]
        _compare(folder / files.FACTS, facts, results.facts, keys, "value")
    draws = record.part.prefix + files.DRAWS
    if draws in manifest.files and len(results.draws) != manifest.settings.draws:
        problem = f"has {len(results.draws):,} draws, and the run made {manifest.settings.draws}"
        raise DamagedRun(folder / draws, problem, REBUILD)


def _compare(path: Place, rows: pd.DataFrame, others: pd.DataFrame, keys: list[str], column: str) -> None:
    """Each of the rows must be among the others, with the same value."""
    others = others[[*keys, column]].astype(rows[[*keys, column]].dtypes.to_dict())
    both = rows[[*keys, column]].merge(others, how="left", on=keys, suffixes=("", " other"))
    ours, theirs = both[[column, f"{column} other"]].to_numpy(float).T
    same = np.isclose(ours, theirs, rtol=_SAVED_AGAIN, atol=0, equal_nan=True)
    if not same.all():
        row = both[~same].iloc[0]
        place = ", ".join(
            f"{key} {row[key]}".removesuffix(".0") for key in keys if key not in ("kind", "unit")
        )
        raise DamagedRun(path, f"does not have the {column} that the run recorded for {place}", REBUILD)
