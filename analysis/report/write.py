"""From results to a folder with attribution.json, figures, tables and report.html."""

import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from analysis.errors import AnalysisError
from analysis.formats import distinct, listed
from analysis.report import typeset
from analysis.report.answer_tables import across_table, answer_tables, compilers_table, sweep_table
from analysis.report.as_json import GENERATOR, attribution_json
from analysis.report.briefs import compiler_groups, series
from analysis.report.captions import interval_method, setting_alone, within_a_caption
from analysis.report.figures.style import load_style
from analysis.report.labels import relabelled
from analysis.report.notes import once_each, orders_used, run_notes
from analysis.report.page import Picture, Section, render_page
from analysis.report.printing import Table
from analysis.report.reasons import reasons_table
from analysis.report.summary import render_summary
from analysis.report.tables import detail_tables
from analysis.report.trust import gists
from analysis.results import Results
from analysis.saving import write_atomically
from analysis.stats.attribution import attribute, labelled
from analysis.stats.grids import split_grids
from analysis.stats.records import Attribution

_MOST_GRIDS_DRAWN = 4
_LONGEST_SLUG = 60
_NEVER_ANCHORED = ("kernels", "resources", "counters", "facts", "pipes", "reasons")  # tables
INDEX = "attribution.json"
# The names that a report's files can have. Only these are removed when an earlier report is replaced.
_REPORT_FILE = re.compile(r"report\.html|summary\.md|(figures|tables)/[\w-]+\.(pdf|svg|png|csv|txt|tex|md)")


@dataclass(frozen=True)
class Report:
    """A report that has been written.

    `shown` has the form of each attribution that is presented first (`leading`), with the user's labels.
    """

    attributions: Sequence[Attribution]
    shown: Sequence[Attribution]
    folder: Path
    json: str
    notes: tuple[str, ...]  # on the run, and on the writing of this report

    @property
    def complete(self) -> bool:
        """Whether a command exits with 0."""
        return all(found.complete for found in self.attributions)


def write_report(
    results: Results | Sequence[Results],
    folder: Path | str,
    *,
    run_folder: bool = True,
    draw: Collection[str] = (),
    figures: bool = True,
    wide: bool = False,
    style: str | Path = "default",
    lang: str = "en",
    labels: Mapping[str, str] | None = None,
) -> Report:
    """Attributes each grid of the results, and writes the report's files into the folder.

    `draw` names the workloads that get figures of their own, or holds `all`. Unless `run_folder` is set, a
    file that no earlier report wrote is never replaced.
    """
    look = load_style(style, lang, labels)
    runs = [results] if isinstance(results, Results) else list(results)
    grids = [grid for run in runs for grid in split_grids(run)]
    attributions = labelled([attribute(grid) for grid in grids])
    # File names, macros and the JSON keep the true names, so that a label breaks no script or paper.
    shown = labelled([relabelled(found.leading, look.words) for found in attributions])
    suffixes = _file_suffixes(attributions)
    drawn, notes = _choose_drawn(attributions, draw)

    overview: list[Picture] = []
    pictures: list[list[Picture]] = [[] for _ in attributions]
    if not figures:
        notes = ["For the figures, run ablate report on this folder."]
    elif find_spec("matplotlib") and find_spec("seaborn"):
        from analysis.report.figures.export import Exporter

        exporter = Exporter(shown, wide=wide, style=look)
        overview = exporter.overview()
        for index in drawn:
            pictures[index] = exporter.grid(shown[index], suffixes[index])
        notes += exporter.notes()
    else:
        notes = ["No figures were drawn: seaborn is not installed. Install it and run ablate report."]

    notes += [
        f"No toggle, cell or workload is called {old!r}, so its label can change only a figure's own words."
        for old, new in (labels or {}).items()
        if old != new and all(relabelled(found, {old: new}) == found for found in attributions)
    ]

    sections = [
        Section(
            renamed,
            grid.results,
            [grid.results.sources.get((found.workload, c.name), "") for c in found.cells],
            own,
        )
        for found, renamed, grid, own in zip(attributions, shown, grids, pictures, strict=True)
    ]
    tables = _table_files(shown, suffixes)
    on_the_run = once_each(shown, run_notes)
    texts = {
        **{f"tables/{name}.md": typeset.markdown(table) for name, table in tables.items()},
        **{f"tables/{name}.tex": typeset.latex(table, name) for name, table in tables.items()},
        "tables/macros.tex": typeset.macros(attributions),
        "report.html": render_page(sections, overview, [*on_the_run, *notes]),
        "summary.md": render_summary(shown, on_the_run),
    }
    files = {
        f"figures/{picture.name}.{extension}": content
        for group in (overview, *pictures)
        for picture in group
        for extension, content in picture.files.items()
    }
    texts[INDEX] = attribution_json(attributions, sorted([*files, *texts]))
    files |= {name: text.encode(errors="replace") for name, text in texts.items()}
    _save(Path(folder), files, run_folder=run_folder)
    return Report(attributions, shown, Path(folder), texts[INDEX], (*on_the_run, *notes))


def _file_suffixes(attributions: Sequence[Attribution]) -> list[str]:
    """What tells each grid's figures and tables from the others'."""
    if len(attributions) == 1:
        return [""]
    slugs = [
        re.sub(r"[^A-Za-z0-9]+", "-", a.label)[:_LONGEST_SLUG].strip("-") or "grid" for a in attributions
    ]
    return distinct([f"-{slug}" for slug in slugs], "-{}")


def _table_files(attributions: Sequence[Attribution], suffixes: Sequence[str]) -> dict[str, Table]:
    """Every table that gets a file, by that file's name without its extension."""
    made = []
    for found, suffix in zip(attributions, suffixes, strict=True):
        reasons = [each for each in [reasons_table([found])] if each.rows]
        for table in (*answer_tables(found), *reasons, *detail_tables(found)):
            orders = orders_used(found) if table.name in ("factors", "savings") else ""
            shown = found if table.name in _NEVER_ANCHORED else found.answer
            more = [orders, f"{interval_method(found).capitalize()}."]
            made.append(
                (table.name + suffix, _with_full_caption(table, [setting_alone(shown)], [found], more))
            )
    if len(attributions) > 1:
        where = dict.fromkeys(setting_alone(found.answer, workload=False) for found in attributions)
        made.append(("across", _with_full_caption(across_table(attributions), list(where), attributions)))
    for group in compiler_groups(attributions):
        common = setting_alone(group[0].answer, compiler=False)
        made.append(("compilers", _with_full_caption(compilers_table(group), [common], group)))
    for members in series(attributions):
        if len(members) > 1:
            table = sweep_table([found.answer for found in members])
            made.append(
                (
                    "sweep",
                    _with_full_caption(table, [setting_alone(members[0].answer, workload=False)], members),
                )
            )
    names = distinct([name for name, _ in made], "-{}")
    return {name: table for name, (_, table) in zip(names, made, strict=True)}


def _with_full_caption(
    table: Table, where: Sequence[str], grids: Sequence[Attribution], more: Sequence[str] = ()
) -> Table:
    """A table for a file of its own. Its caption gets the setting and the cautions, and what else fits."""
    title, own = f"{table.title}.", re.split(r"(?<=\.) ", table.caption)  # the caption's sentences
    doubts = dict.fromkeys(gist for found in grids for gist in gists(found))
    needed = [f"{part}." for part in (*where, *doubts)]
    parts = within_a_caption([title, *own, *needed, *more], [*more[::-1], *own[::-1], *needed[:0:-1]])
    return replace(table, caption=" ".join(parts[1:]))


def _choose_drawn(attributions: Sequence[Attribution], draw: Collection[str]) -> tuple[list[int], list[str]]:
    """The indexes of the grids that get figures of their own, and a note if we left some out."""
    workloads = list(dict.fromkeys(found.workload for found in attributions))
    if unknown := [name for name in draw if name not in (*workloads, "all")]:
        raise AnalysisError(
            f"There is no workload {unknown[0]!r} to draw. Choose from {listed(['all', *workloads], 50)}."
        )
    if draw:
        return [i for i, found in enumerate(attributions) if {"all", found.workload} & {*draw}], []
    # Each grid's figures take seconds to save.
    chosen = [i for i, found in enumerate(attributions) if found.workload == workloads[0]][:_MOST_GRIDS_DRAWN]
    if len(chosen) == 1 < len(attributions):
        chosen.append(len(attributions) - 1)
    anchored = [i for i, found in enumerate(attributions) if found.anchors and i not in chosen]
    chosen = sorted([*chosen, *anchored][:_MOST_GRIDS_DRAWN])
    note = (
        f"{len(chosen)} of {len(attributions)} grids have figures of their own. "
        "For more, give ablate report --draw WORKLOAD or --draw all."
    )
    return chosen, [note] if len(chosen) < len(attributions) else []


def _save(folder: Path, files: Mapping[str, bytes], *, run_folder: bool) -> None:
    """Writes the report's files, and removes those of an earlier report that this one lacks.

    In a run folder it replaces any file of the same name. Elsewhere it replaces only an earlier report's.
    """
    earlier = _earlier_files(folder)
    for name in files:
        if (folder / name).parent != folder and (folder / name).parent.is_symlink():
            raise AnalysisError(
                f"{(folder / name).parent} is a link. Remove it, or choose another folder with --out."
            )
        if not run_folder and name not in earlier and os.path.lexists(folder / name):
            raise AnalysisError(
                f"{folder / name} exists and is not from an earlier report. Choose another folder with --out."
            )
    try:
        # The index lists the files, so it goes first: after a crash, a later report may still replace them.
        for name in sorted(files, key=lambda name: name != INDEX):
            write_atomically(folder / name, files[name])
        for name in earlier - files.keys():
            if not (folder / name).parent.is_symlink():
                (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise AnalysisError(
            f"Cannot write the report to {folder}: {error.strerror}. Choose another folder with --out."
        ) from error


def _earlier_files(folder: Path) -> set[str]:
    try:
        index = json.loads((folder / INDEX).read_bytes())
        if index["generator"] != GENERATOR:
            return set()
        return {INDEX, *filter(_REPORT_FILE.fullmatch, index["files"])}
    except (OSError, ValueError, LookupError, TypeError):
        return set()
