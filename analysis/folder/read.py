"""From a run's folder or zip file to results. Nothing in it is executed."""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pandas as pd

from analysis.errors import AnalysisError
from analysis.folder import files
from analysis.folder.draws import read_draws
from analysis.folder.files import DamagedRun, FolderOrZip
from analysis.folder.manifest import CompilerPart, Manifest
from analysis.folder.record import (
    FACT_COLUMNS,
    RawRecord,
    kernel_times,
    read_records,
    timing_columns,
    tuned_values,
)
from analysis.folder.schema import CELL, VARIATION, cell_name
from analysis.folder.upgrade import read_manifest, was_edited
from analysis.formats import listed
from analysis.results import Caution, Results, WithGist

_EDITED = WithGist(
    f"{files.MANIFEST} has been edited since the run, so what it says of these times may be untrue.",
    gist="The run's record has been edited",
)


def read_run(path: str | os.PathLike[str]) -> list[Results]:
    """One result for each compiler that has times. A run that was stopped comes back with `partial` set."""
    with files.opened(Path(path)) as folder:
        manifest, ends = read_manifest(folder), folder / files.ENDS
        if manifest.finished or not (ends / files.MANIFEST).exists():
            return _read_folder(folder, manifest)
        ends_manifest = read_manifest(ends)
        if not _has_blocks(ends_manifest):
            return _read_folder(folder, manifest)
        split = _read_folder(folder, manifest) if _has_blocks(manifest) else []
        return [*split, *_not_yet_split(_read_folder(ends, ends_manifest), split)]


def _has_blocks(manifest: Manifest) -> bool:
    return bool(manifest.setup) and any(map(files.is_block, manifest.files))


def _read_folder(folder: FolderOrZip, manifest: Manifest) -> list[Results]:
    if not _has_blocks(manifest):
        raise AnalysisError(
            f"The run in {folder} is partial: it stopped before any cell was timed. "
            "Finish it with `ablate run --resume --out` and that folder."
        )
    found = read_results(folder, manifest, read_records(folder, manifest))
    if not was_edited(folder):
        return found
    return [
        dataclasses.replace(
            each, warnings=(_EDITED, *each.warnings), cautions=(*each.cautions, Caution("", _EDITED))
        )
        for each in found
    ]


def _not_yet_split(ends: Sequence[Results], split: Sequence[Results]) -> Iterator[Results]:
    """The times of a diff's old and new versions, for workloads whose cells in between have none yet."""
    for results in ends:
        done = {
            name for each in split if each.compiler == results.compiler for name in each.timings["workload"]
        }
        timings = results.timings[~results.timings["workload"].isin(done)]
        if not timings.empty:
            yield dataclasses.replace(results, timings=timings, partial=True)


def read_results(folder: FolderOrZip, manifest: Manifest, records: Sequence[RawRecord]) -> list[Results]:
    """One result for each compiler that has times.

    The times and facts come from `records`, and the sources and the draws from the folder.
    """
    sources, damaged = _recorded_files(folder, manifest)
    timed = [record for record in records if record.timed_blocks(manifest)]
    lost_blocks = list(filter(files.is_block, damaged))
    if not timed:
        raise _no_times(folder, lost_blocks)
    doubts = list(_changed_exports(folder, manifest))
    if damaged:
        doubts.append(f"Missing or changed since the run, and left out: {listed(damaged, 4)}.")
    if untimed := [record.setup.compiler for record in records if not record.timed_blocks(manifest)]:
        doubts.append(f"The run has no times for these compilers: {'; '.join(untimed)}.")
    partial = not manifest.finished or bool(lost_blocks)
    return [
        dataclasses.replace(results, warnings=(*results.warnings, *doubts), partial=partial)
        for results in (_one_compiler(folder, manifest, record, sources) for record in timed)
    ]


def _no_times(folder: FolderOrZip, lost_blocks: Sequence[str]) -> DamagedRun:
    if not lost_blocks:
        return DamagedRun(folder / files.MANIFEST, "is damaged: its workloads are not those of its blocks")
    return DamagedRun(
        folder / lost_blocks[0],
        "is missing or has changed since the run, and no other block is left",
        f"Restore it from a copy of the run, or report {folder / files.TIMINGS} alone.",
    )


def _changed_exports(folder: FolderOrZip, manifest: Manifest) -> Iterator[str]:
    """A warning for each exported table that no longer is as the run wrote it."""
    for name, hashes in manifest.exports.items():
        if files.digest_of(folder, name) not in (None, *hashes):
            fix = " To report the edited times, give that file alone." if name == files.TIMINGS else ""
            yield (
                f"{name} has been saved again since the run. This report has the run's own numbers, "
                f"from its blocks, and no edit to that file.{fix}"
            )


def _one_compiler(
    folder: FolderOrZip, manifest: Manifest, record: RawRecord, sources: Mapping[str, str]
) -> Results:
    timings, background = _timings(manifest, record), manifest.background(record.part)
    workloads, roles = set(timings["workload"]), set(timings["role"])
    untimed = "; ".join(name for name in manifest.workloads if name not in workloads)
    lacking = [f"The run has no times for these workloads: {untimed}."] if untimed else []
    background = dataclasses.replace(
        background,
        variations=tuple(each for each in manifest.variations if VARIATION + each.name in roles),
        warnings=(*background.warnings, *lacking),
    )
    draws = record.part.prefix + files.DRAWS
    return Results(
        timings=timings,
        facts=pd.DataFrame(record.facts(), columns=FACT_COLUMNS).astype({"value": float}),
        draws=read_draws(folder, draws, manifest.settings.draws)
        if draws in manifest.files
        else pd.DataFrame(),
        sources=dict(_cell_sources(record, timings, sources)),
        provenance=_provenance(manifest, record.part),
        ladder=manifest.about_diff.is_ladder,
        kernels=kernel_times(record.entries()),
        tuned=tuned_values(record.entries()),
        host_us=record.host_us(),
        **vars(background),
    )


def _timings(manifest: Manifest, record: RawRecord) -> pd.DataFrame:
    rows = [
        row
        for workload, block in record.timed_blocks(manifest)
        for row in record.timings(manifest.toggles, workload, block)
    ]
    table = pd.DataFrame(rows, columns=timing_columns([toggle.name for toggle in manifest.toggles]))
    table = table.astype({"block": float, "draw": float, "time_us": float})
    return table.drop(columns="draw" if record.setup.kind == "measured" else "block")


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


def _recorded_files(folder: FolderOrZip, manifest: Manifest) -> tuple[dict[str, str], list[str]]:
    """The text of each source file that is intact, and the names of all missing or changed files."""
    sources, damaged = {}, []
    hashes = {**manifest.files, **{each.file: each.sha256 for each in manifest.definitions}}
    for name, sha256 in hashes.items():
        if name.endswith(files.DRAWS):  # `read_draws` checks it
            continue
        try:
            data = files.read_bytes(folder, name)
        except DamagedRun:
            damaged.append(name)
            continue
        if files.digest(data) != sha256:
            damaged.append(name)
        elif not name.endswith(".json"):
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
