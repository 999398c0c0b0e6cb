"""From a run's folder or zip file to results. Nothing in it is executed."""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pandas as pd

from analysis.errors import AnalysisError
from analysis.folder import files, tables
from analysis.folder.audit import audit
from analysis.folder.files import DamagedRun, Place
from analysis.folder.manifest import CompilerPart, Manifest, read_manifest, was_edited
from analysis.folder.record import RawRecord, kernel_times, tuned_values
from analysis.folder.schema import CELL, VARIATION, cell_name
from analysis.formats import listed
from analysis.results import Caution, Results

_EDITED = f"{files.MANIFEST} has been edited since the run, so what it says of these times may be untrue."


def read_run(path: str | os.PathLike[str]) -> list[Results]:
    """One result for each compiler that has times. A run that was stopped comes back with `partial` set."""
    with files.opened(Path(path)) as folder:
        manifest, ends = read_manifest(folder), folder / files.ENDS
        if manifest.finished or not (ends / files.TIMINGS).exists():
            return read_results(folder, manifest, edited=was_edited(folder))
        has_times = (folder / files.TIMINGS).exists()
        split = read_results(folder, manifest, edited=was_edited(folder)) if has_times else []
        return [
            *split,
            *_not_yet_split(read_results(ends, read_manifest(ends), edited=was_edited(ends)), split),
        ]


def _not_yet_split(ends: Sequence[Results], split: Sequence[Results]) -> Iterator[Results]:
    """A diff's two ends, on the workloads for which its changes have no times."""
    for results in ends:
        done = {
            name for each in split if each.compiler == results.compiler for name in each.timings["workload"]
        }
        timings = results.timings[~results.timings["workload"].isin(done)]
        if not timings.empty:
            yield dataclasses.replace(results, timings=timings, partial=True)


def read_results(
    folder: Place, manifest: Manifest, written: Sequence[RawRecord] = (), edited: bool = False
) -> list[Results]:
    """The run that wrote the folder gives the records that it has `written`, so no JSON is decoded."""
    setup = manifest.setup
    if setup is None or not (manifest.finished or (folder / files.TIMINGS).exists()):
        raise AnalysisError(
            f"The run in {folder} is partial: it stopped before any cell was timed. "
            "Finish it with `ablate run --resume --out` and that folder."
        )
    if not all(part.setup for part in manifest.parts):
        raise DamagedRun(folder / files.MANIFEST, "is damaged: one of its compilers has no setup")
    all_timings, all_facts = tables.read_timings(folder, manifest, setup), tables.read_facts(folder)
    sources, damaged = _recorded_files(folder, manifest)
    intact = manifest.files.keys() - damaged
    records = written or [RawRecord(part) for part in manifest.parts]
    if not written:
        for record in records:
            record.load(folder, manifest, intact.__contains__)
    doubts = [f"Missing or changed since the run, and left out: {listed(damaged, 4)}."] if damaged else []
    rows = sum(part.timing_rows for part in manifest.parts)
    whole = manifest.finished and sum(map(len, all_timings)) == rows
    if manifest.finished and not whole:
        doubts.append(f"{files.TIMINGS} has {sum(map(len, all_timings))} rows, and the run wrote {rows}.")
    backgrounds = list(map(manifest.background, manifest.parts))
    if late := [each.compiler for each, own in zip(backgrounds, all_timings, strict=True) if own.empty]:
        doubts.append(f"The run has no times for these compilers: {'; '.join(late)}.")
    found = []
    for record, background, timings in zip(records, backgrounds, all_timings, strict=True):
        if timings.empty:
            continue
        timed, roles = set(timings["workload"]), set(timings["role"])
        untimed = "; ".join(name for name in manifest.workloads if name not in timed)
        lacking = [f"The run has no times for these workloads: {untimed}."] if untimed else []
        facts = all_facts[all_facts["compiler"] == background.compiler]
        draws = record.part.prefix + files.DRAWS
        background = dataclasses.replace(
            background,
            variations=tuple(each for each in manifest.variations if VARIATION + each.name in roles),
            warnings=(*([_EDITED] if edited else []), *background.warnings, *doubts, *lacking),
            cautions=(*background.cautions, *([Caution("", _EDITED)] if edited else [])),
        )
        results = Results(
            timings=timings,
            facts=facts.drop(columns="compiler").reset_index(drop=True),
            draws=tables.read_draws(folder, draws) if draws in manifest.files else pd.DataFrame(),
            sources=dict(_cell_sources(record, timings, sources)),
            provenance=_provenance(manifest, record.part),
            partial=not whole,
            ladder=manifest.about_diff.is_ladder,
            kernels=kernel_times(record.entries()),
            tuned=tuned_values(record.entries()),
            host_us=record.host_us(),
            **vars(background),
        )
        if not written:
            audit(folder, manifest, record, results, damaged)
        found.append(results)
    return found


def _cell_sources(
    record: RawRecord, timings: pd.DataFrame, texts: Mapping[str, str]
) -> Iterator[tuple[tuple[str, str], str]]:
    """A cell's files, joined. It has no source if it has no file, or if one of them is damaged."""
    several = {
        (workload, cell_name(each.on)): list(each.sources)
        for workload, prepared in record.prepared.items()
        for each in prepared
        if each.role == CELL
    }
    for cell in timings[["workload", "cell"]].drop_duplicates().itertuples(index=False, name=None):
        names = [record.part.prefix + name for name in several.get(cell) or [files.kernel_file(*cell)]]
        if all(name in texts for name in names):
            yield cell, "\n\n".join(texts[name] for name in names)


def _recorded_files(folder: Place, manifest: Manifest) -> tuple[dict[str, str], list[str]]:
    """The sources that are as the run wrote them, and the name of each file that is not."""
    sources, damaged = {}, []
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
        elif not name.endswith((".json", files.DRAWS)):
            sources[name] = data.decode(errors="replace").replace("\r\n", "\n")
    return sources, damaged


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
