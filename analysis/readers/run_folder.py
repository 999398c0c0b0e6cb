"""From a run's folder or zip file to results. Nothing in it is executed."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from analysis.errors import AnalysisError
from analysis.formats import listed
from analysis.readers import run_files as files
from analysis.readers.numbers import read_numbers
from analysis.readers.recorded import LABELS, read_table, read_timing_table, refuse, texts, timing_columns
from analysis.readers.run_files import DamagedRun, Place
from analysis.readers.run_manifest import CompilerPart, Manifest, RecordedSetup, read_manifest, was_edited
from analysis.results import Results, label_column

FACT_COLUMNS = ("workload", "cell", "role", "kind", "name", "value", "unit")
REBUILD = "Restore it from a copy, or rebuild it with `ablate run --resume --out` on the run's machine."
_EDITED = f"{files.MANIFEST} has been edited since the run, so what it says of these times may be untrue."

Audit = Callable[[Place, Manifest, CompilerPart, Results, Collection[str]], None]


def read_recorded_run(path: str | os.PathLike[str], audit: Audit | None = None) -> list[Results]:
    """One result for each compiler. A run that was stopped comes back with `partial` set.

    `audit` sees each while the run is open, with the names of the files that are damaged.
    """
    with files.opened(Path(path)) as folder:
        manifest = read_manifest(folder)
        found, damaged = read_parts(folder, manifest)
        if audit:
            for part, results in found:
                audit(folder, manifest, part, results, damaged)
        edited = (_EDITED,) * was_edited(folder)
    return [dataclasses.replace(results, warnings=(*edited, *results.warnings)) for _, results in found]


def read_parts(folder: Place, manifest: Manifest) -> tuple[list[tuple[CompilerPart, Results]], list[str]]:
    """Each compiler that has times, and the files that are not as the run wrote them. Decodes no JSON."""
    setup = manifest.setup
    if setup is None or not (manifest.finished or (folder / files.TIMINGS).exists()):
        raise AnalysisError(
            f"The run in {folder} is partial: it stopped before any cell was timed. "
            "Finish it with `ablate run --resume --out` and that folder."
        )
    if not all(part.setup for part in manifest.parts):
        raise DamagedRun(folder / files.MANIFEST, "is damaged: one of its compilers has no setup")
    all_timings, all_facts = _timings(folder, manifest, setup), _facts(folder)
    kernels, damaged = _recorded_files(folder, manifest)
    doubts = [f"Missing or changed since the run, and left out: {listed(damaged, 4)}."] if damaged else []
    rows = sum(part.timing_rows for part in manifest.parts)
    whole = manifest.finished and sum(map(len, all_timings)) == rows
    if manifest.finished and not whole:
        doubts.append(f"{files.TIMINGS} has {sum(map(len, all_timings))} rows, and the run wrote {rows}.")
    backgrounds = list(map(manifest.background, manifest.parts))
    if late := [each.compiler for each, own in zip(backgrounds, all_timings, strict=True) if own.empty]:
        doubts.append(f"The run has no times for these compilers: {'; '.join(late)}.")
    found = []
    for part, background, timings in zip(manifest.parts, backgrounds, all_timings, strict=True):
        if timings.empty:
            continue
        timed, roles = set(timings["workload"]), set(timings["role"])
        untimed = "; ".join(name for name in manifest.workloads if name not in timed)
        lacking = [f"The run has no times for these workloads: {untimed}."] if untimed else []
        cells = timings[["workload", "cell"]].drop_duplicates().itertuples(index=False, name=None)
        names = {key: part.prefix + files.kernel_file(*key) for key in cells}
        facts = all_facts[all_facts["compiler"] == background.compiler]
        draws = part.prefix + files.DRAWS
        background = dataclasses.replace(
            background,
            variations=tuple(each for each in manifest.variations if f"variation:{each.name}" in roles),
            warnings=(*part.warnings, *doubts, *lacking),
        )
        results = Results(
            timings=timings,
            facts=facts.drop(columns="compiler").reset_index(drop=True),
            draws=_draws(folder, draws) if draws in manifest.files else pd.DataFrame(),
            sources={key: kernels[name] for key, name in names.items() if name in kernels},
            provenance=_provenance(manifest, part),
            partial=not whole,
            **vars(background),
        )
        found.append((part, results))
    return found, damaged


@contextlib.contextmanager
def _table_at(path: Place) -> Iterator[None]:
    try:
        yield
    except DamagedRun:
        raise
    except AnalysisError as error:
        raise DamagedRun(path, f"is damaged. {str(error).rstrip('.')}", REBUILD) from None


def _timings(folder: Place, manifest: Manifest, setup: RecordedSetup) -> list[pd.DataFrame]:
    """Each compiler's rows."""
    toggles = [toggle.name for toggle in manifest.toggles]
    columns = timing_columns(toggles)
    if not toggles or len(set(columns)) != len(columns):
        raise DamagedRun(folder / files.MANIFEST, f"is damaged: its toggles cannot be {toggles}")
    labels = [manifest.background(part).labels() for part in manifest.parts]
    known: dict[str, list[str]] = {
        "workload": list(manifest.workloads),
        "target": [setup.target],
        "kind": [setup.kind],
        "cache": [setup.cache],
        "role": ["cell", "control", *(f"variation:{each.name}" for each in manifest.variations)],
    }
    if manifest.format > 1:
        known |= {label_column(name, toggles): [own[name] for own in labels] for name in LABELS}
    with _table_at(folder / files.TIMINGS):
        sheet = read_table(files.read_bytes(folder, files.TIMINGS), columns)
        if sheet.fields.empty:
            raise AnalysisError("It has no rows.")
        table = read_timing_table(sheet, toggles)
        for name, values in known.items():
            refuse(
                ~table[name].isin(values), name, f"{files.MANIFEST} has only {listed([*map(repr, values)])}."
            )
    kept = [name for name in columns if name != ("draw" if setup.kind == "measured" else "block")]
    compilers = table[label_column("compiler", toggles)]
    own = [table[compilers == each["compiler"]] for each in labels] if len(labels) > 1 else [table]
    return [rows[kept].reset_index(drop=True) for rows in own]


def _facts(folder: Place) -> pd.DataFrame:
    with _table_at(folder / files.FACTS):
        sheet = read_table(files.read_bytes(folder, files.FACTS), FACT_COLUMNS)
        table = sheet.fields.reindex(columns=[*FACT_COLUMNS, "compiler"], fill_value="").apply(texts)
        return table.assign(value=read_numbers(sheet.fields["value"], sheet.delimiter))


def _draws(folder: Place, name: str) -> pd.DataFrame:
    with _table_at(folder / name):
        text = read_table(files.read_bytes(folder, name), ["draw"]).fields
        table = text.apply(lambda column: pd.to_numeric(column.str.replace(",", "."), errors="coerce"))
        for title, column in table.items():
            refuse(~np.isfinite(column.astype(float)), str(title), "this is not a number.")
    return table.astype(float).astype({"draw": int}).reset_index(drop=True)


def _recorded_files(folder: Place, manifest: Manifest) -> tuple[dict[str, str], list[str]]:
    """The kernels that are as the run wrote them, and the name of each file that is not."""
    kernels, damaged = {}, []
    for name, sha256 in {
        **manifest.files,
        **{each.file: each.sha256 for each in manifest.definitions},
    }.items():
        try:
            data = files.read_bytes(folder, name)
        except DamagedRun:
            damaged.append(name)
            continue
        if files.digest(data) != sha256 and not name.endswith(files.DRAWS):
            damaged.append(name)
        elif name.endswith(".py"):
            kernels[name] = data.decode(errors="replace").replace("\r\n", "\n")
    return kernels, damaged


def _provenance(manifest: Manifest, part: CompilerPart) -> Mapping[str, str]:
    assert part.setup
    return {
        "command": manifest.command,
        "started": manifest.started,
        "family": manifest.family,
        "cores": str(part.setup.cores),
        "seed": str(manifest.settings.seed),
        **{f"workload {name}": fields for name, fields in manifest.workloads.items()},
        **{f"gate on {name}": gate for name, gate in part.gates.items()},
        **manifest.versions,
        **part.setup.versions,
        **part.setup.settings,
    }
