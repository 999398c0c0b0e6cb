"""Reading a run folder. Nothing in it is executed, and neither torch nor Triton is needed."""

import contextlib
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from analysis.errors import AnalysisError
from analysis.formats import listed
from analysis.readers.numbers import read_numbers
from analysis.readers.recorded import read_table, read_timing_table, refuse, texts, timing_columns
from analysis.results import Results
from study.folder import files
from study.folder.files import DamagedRun
from study.folder.manifest import CELL, CONTROL, VARIATION, Manifest, read_block, read_manifest, read_plans
from study.folder.recorder import FACT_COLUMNS, Recorder
from study.targets.protocol import Setup
from variants.errors import InputError

_REBUILD = "Restore it from a copy, or rebuild it with `ablate run --resume --out` on the run's machine."
_SAVED_AGAIN = 1e-4  # a spreadsheet may round this much


def read_run(path: str | os.PathLike[str]) -> list[Results]:
    """One result for each compiler."""
    return [read_results(path)]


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
    _audit(folder, manifest, results, damaged)
    return results


@contextlib.contextmanager
def _table_at(path: Path) -> Iterator[None]:
    try:
        yield
    except AnalysisError as error:
        raise DamagedRun(path, f"is damaged. {str(error).rstrip('.')}", _REBUILD) from None


def _timings(folder: Path, manifest: Manifest, setup: Setup) -> pd.DataFrame:
    toggles = [toggle.name for toggle in manifest.toggles]
    if not toggles or len(set(timing_columns(toggles))) != len(timing_columns(toggles)):
        raise DamagedRun(folder / files.MANIFEST, f"is damaged: its toggles cannot be {toggles}")
    known: dict[str, list[str]] = {
        "workload": list(manifest.workloads),
        "target": [setup.target],
        "kind": [setup.kind],
        "cache": [setup.cache],
        "role": [CELL, CONTROL, *(VARIATION + variation.name for variation in manifest.variations)],
    }
    with _table_at(folder / files.TIMINGS):
        sheet = read_table(files.read_bytes(folder, files.TIMINGS), timing_columns(toggles))
        if sheet.fields.empty:
            raise AnalysisError("It has no rows.")
        table = read_timing_table(sheet, toggles)
        for name, values in known.items():
            refuse(~table[name].isin(values), name, f"{files.MANIFEST} has only {', '.join(values)}.")
    return table.drop(columns="draw" if setup.kind == "measured" else "block").reset_index(drop=True)


def _facts(folder: Path) -> pd.DataFrame:
    with _table_at(folder / files.FACTS):
        sheet = read_table(files.read_bytes(folder, files.FACTS), FACT_COLUMNS)
        table = pd.DataFrame({name: texts(sheet.fields[name]) for name in FACT_COLUMNS})
        return table.assign(value=read_numbers(sheet.fields["value"], sheet.delimiter)).reset_index(drop=True)


def _draws(folder: Path) -> pd.DataFrame:
    with _table_at(folder / files.DRAWS):
        text = read_table(files.read_bytes(folder, files.DRAWS), ["draw"]).fields
        table = text.apply(lambda column: pd.to_numeric(column.str.replace(",", "."), errors="coerce"))
        for name, column in table.items():
            refuse(~np.isfinite(column.astype(float)), str(name), "this is not a number.")
    return table.astype(float).astype({"draw": int}).reset_index(drop=True)


def _audit(folder: Path, manifest: Manifest, results: Results, damaged: Collection[str]) -> None:
    """Hold the tables to the blocks. They have no hash, because a spreadsheet may have saved them."""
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
        raise DamagedRun(folder / files.DRAWS, problem, _REBUILD)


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
        raise DamagedRun(path, f"does not have the {column} that the run recorded for {place}", _REBUILD)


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
