"""Holding a run's tables to its raw record. They have no hash, because a spreadsheet may have saved them."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from analysis.results import Results
from study.folder import files
from study.folder.csv_tables import FACT_COLUMNS, REBUILD, timing_columns
from study.folder.files import DamagedRun
from study.folder.manifest import Manifest
from study.folder.raw import read_block, read_plans
from study.folder.recorder import Recorder

_SAVED_AGAIN = 1e-4  # a spreadsheet may round this much


def audit(folder: Path, manifest: Manifest, results: Results, damaged: Collection[str]) -> None:
    """`damaged` names the files that cannot vouch for anything."""
    recorder, intact = Recorder(folder, manifest), manifest.files.keys() - damaged
    for name in manifest.workloads:
        if files.plans_file(name) in intact:
            recorder.prepared[name] = read_plans(folder, files.plans_file(name))
        for block in range(1, min(manifest.settings.blocks or 1, len(intact)) + 1):
            if files.block_file(name, block) in intact:
                recorder.blocks[name][block] = read_block(folder, files.block_file(name, block))

    rows = [
        row for name, blocks in recorder.blocks.items() for n in blocks for row in recorder.timings(name, n)
    ]
    timings = pd.DataFrame(rows, columns=timing_columns([toggle.name for toggle in manifest.toggles]))
    keys = ["workload", "cell", "role", "block" if "block" in results.timings else "draw"]
    _compare(folder / files.TIMINGS, results.timings, timings, keys, "time_us", all_needed=False)

    if manifest.finished and not any(name.endswith(".json") for name in damaged):
        facts = pd.DataFrame(list(recorder.facts()), columns=FACT_COLUMNS)
        keys = [column for column in FACT_COLUMNS if column != "value"]
        _compare(folder / files.FACTS, results.facts, facts, keys, "value", all_needed=True)
    if files.DRAWS in manifest.files and len(results.draws) != manifest.settings.draws:
        problem = f"has {len(results.draws):,} draws, and the run made {manifest.settings.draws}"
        raise DamagedRun(folder / files.DRAWS, problem, REBUILD)


def _compare(
    path: Path, found: pd.DataFrame, recorded: pd.DataFrame, keys: list[str], column: str, *, all_needed: bool
) -> None:
    both = recorded.astype(found[[*keys, column]].dtypes.to_dict()).merge(
        found, how="left" if all_needed else "inner", on=keys, suffixes=("", " found")
    )
    same = np.isclose(both[f"{column} found"], both[column], rtol=_SAVED_AGAIN, atol=0, equal_nan=True)
    if not same.all():
        row = both[~same].iloc[0]
        place = ", ".join(
            f"{key} {row[key]}".removesuffix(".0") for key in keys if key not in ("kind", "unit")
        )
        raise DamagedRun(path, f"does not have the {column} that the run recorded for {place}", REBUILD)
