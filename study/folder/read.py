"""Reading a run folder. Nothing in it is executed, and neither torch nor Triton is needed."""

import math
import os
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from analysis.formats import listed
from analysis.results import Results
from study.folder import files
from study.folder.audit import audit
from study.folder.csv_tables import FACT_COLUMNS, REBUILD, numbers, read_table, require, timing_columns
from study.folder.files import DamagedRun
from study.folder.manifest import CELL, CONTROL, OK, VARIATION, Manifest, read_manifest
from study.targets.protocol import Setup
from variants.cells import cell_name
from variants.errors import InputError

_FLAGS = {"0": 0, "1": 1, "false": 0, "true": 1}


def read_results(path: str | os.PathLike[str]) -> Results:
    """All that a run recorded. One that was stopped comes back with `partial` set."""
    folder = Path(path)
    manifest = read_manifest(folder)
    setup = manifest.setup
    if setup is None or not (manifest.finished or (folder / files.TIMINGS).exists()):
        raise InputError(
            f"The run in {folder} is partial: it stopped before any cell was timed. "
            "Finish it with `ablate run --resume --out` and that folder."
        )
    timings = _timings(folder, manifest, setup)
    contents, damaged = _recorded_files(folder, manifest)
    warnings = [f"Missing or changed since the run, and left out: {listed(damaged, 4)}."] if damaged else []
    whole = manifest.finished and len(timings) == manifest.timing_rows
    if manifest.finished and not whole:
        warnings.append(f"{files.TIMINGS} has {len(timings)} rows, and the run wrote {manifest.timing_rows}.")
    if untimed := [name for name in manifest.workloads if name not in set(timings["workload"])]:
        warnings.append(f"The run has no times for these workloads: {'; '.join(untimed)}.")
    cells = timings[["workload", "cell"]].drop_duplicates().itertuples(index=False, name=None)
    kernels = {key: contents.get(files.kernel_file(*key)) for key in cells}
    roles = set(timings["role"])
    results = Results(
        timings=timings,
        toggles=manifest.toggles,
        held_on=manifest.held_on,
        facts=_facts(folder),
        draws=_draws(folder) if files.DRAWS in manifest.files else pd.DataFrame(),
        variations=tuple(each for each in manifest.variations if VARIATION + each.name in roles),
        published=manifest.published,
        caveats=manifest.caveats,
        sources={key: _source(data) for key, data in kernels.items() if data is not None},
        device=setup.device,
        method=setup.method,
        provenance=_provenance(manifest, setup),
        warnings=(*manifest.warnings, *warnings),
        partial=not whole,
    )
    audit(folder, manifest, results, damaged)
    return results


def _timings(folder: Path, manifest: Manifest, setup: Setup) -> pd.DataFrame:
    path, toggles = folder / files.TIMINGS, [toggle.name for toggle in manifest.toggles]
    if not toggles or len(set(timing_columns(toggles))) != len(timing_columns(toggles)):
        raise DamagedRun(folder / files.MANIFEST, f"is damaged: its toggles cannot be {toggles}")
    text = read_table(folder, files.TIMINGS, timing_columns(toggles))
    if text.empty:
        raise DamagedRun(path, "has no rows", REBUILD)
    known: dict[str, list[str]] = {
        "workload": list(manifest.workloads),
        "target": [setup.target],
        "kind": [setup.kind],
        "cache": [setup.cache],
        "role": [CELL, CONTROL, *(VARIATION + variation.name for variation in manifest.variations)],
    }
    for name, values in known.items():
        require(text[name].isin(values), text[name], path, f"but {files.MANIFEST} has {', '.join(values)}")
    table = text.copy()
    for name in toggles:
        flags = text[name].str.strip().str.lower().map(_FLAGS)
        require(flags.notna(), text[name], path, "which is neither 0 nor 1")
        table[name] = flags.astype(int)
    switches = list(table[toggles].itertuples(index=False, name=None))
    names = {row: cell_name(t for t, on in zip(toggles, row, strict=True) if on) for row in set(switches)}
    table["cell"] = [names[row] for row in switches]
    same = table["cell"].str.lower() == text["cell"].str.lower()
    require(same, text["cell"], path, "but its toggles say otherwise")
    for name in ("block", "draw", "time_us"):
        table[name] = numbers(text[name], path)
    ok, time_us = table["status"] == OK, table["time_us"]
    timed = (time_us > 0) & (time_us < math.inf)
    require(text["status"] != "", text["status"], path, "which is empty")
    require(timed | ~ok, text["time_us"], path, "which is not a positive time")
    require(time_us.isna() | ok, text["status"], path, "which has a time")
    repeat = "block" if setup.kind == "measured" else "draw"
    counted = (table[repeat] >= 1) & (table[repeat] % 1 == 0)
    require(counted | ~ok, text[repeat], path, "which is not a count from 1")
    twice = table.duplicated(["workload", "cell", "role", repeat])
    require(~twice, text["cell"], path, f"a second time for the same {repeat}")
    return table.drop(columns="draw" if repeat == "block" else "block").reset_index(drop=True)


def _facts(folder: Path) -> pd.DataFrame:
    table = read_table(folder, files.FACTS, FACT_COLUMNS)
    return table.assign(value=numbers(table["value"], folder / files.FACTS)).reset_index(drop=True)


def _draws(folder: Path) -> pd.DataFrame:
    text, path = read_table(folder, files.DRAWS), folder / files.DRAWS
    if "draw" not in text:
        raise DamagedRun(path, "must have one column named 'draw'", REBUILD)
    table = pd.DataFrame({name: numbers(text[name], path) for name in text})
    for name in table:
        require(table[name].abs() < math.inf, text[name], path, "which is not a number")
    return table.astype({"draw": int}).reset_index(drop=True)


def _recorded_files(folder: Path, manifest: Manifest) -> tuple[dict[str, bytes], list[str]]:
    """The kernels that are as the run wrote them, and the name of each kernel or block that is not."""
    kernels, damaged = {}, []
    for name, sha256 in manifest.files.items():
        try:
            data = files.read_bytes(folder, name)
        except DamagedRun:
            damaged.append(name)
            continue
        if files.digest(data) != sha256 and name != files.DRAWS:
            damaged.append(name)
        elif name.endswith(".py"):
            kernels[name] = data
    return kernels, damaged


def _source(data: bytes) -> str:
    return data.decode(errors="replace").replace("\r\n", "\n")


def _provenance(manifest: Manifest, setup: Setup) -> Mapping[str, str]:
    return {
        "command": manifest.command,
        "started": manifest.started,
        "family": manifest.family,
        "cores": str(setup.cores),
        "seed": str(manifest.settings.seed),
        **{f"workload {name}": fields for name, fields in manifest.workloads.items()},
        **{f"gate on {name}": gate for name, gate in manifest.gates.items()},
        **manifest.versions,
        **setup.versions,
        **setup.settings,
    }
