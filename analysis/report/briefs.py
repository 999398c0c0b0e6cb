"""The answer as it opens the terminal, report.html and summary.md: setting, sentences and tables."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from analysis.formats import grouped, listed
from analysis.report.answer_tables import across_table, answer_tables, compilers_table, sweep_table
from analysis.report.captions import setting
from analysis.report.changes import grid_names
from analysis.report.finding import brief_sentences, sentences
from analysis.report.notes import how_to_test, once_each, orders_used, small_print
from analysis.report.operations import end_kernels_table
from analysis.report.printing import Table
from analysis.report.reasons import reasons_table, with_reasons
from analysis.report.setting import describe_compiler
from analysis.report.sweeps import sweep_sentences
from analysis.report.trust import cautions, trust
from analysis.stats.records import Attribution

_MOST_BRIEFS = 4


@dataclass(frozen=True)
class Brief:
    """The answer for one grid, or for several that are shown together: its `members`."""

    members: Sequence[Attribution]
    setting: str
    sentences: Sequence[str]
    tables: Sequence[Table]
    apart: bool = False  # whether each entry of `sentences` is a paragraph

    @property
    def paragraphs(self) -> Sequence[str]:
        return self.sentences if self.apart else [" ".join(self.sentences)]

    @property
    def cautions(self) -> Sequence[str]:
        return once_each(self.members, cautions)

    @property
    def trust(self) -> Sequence[str]:
        return trust(self.members)

    @property
    def small_print(self) -> Sequence[str]:
        """The notes under the tables. A sweep has only those on its orders and on testing an estimate."""
        if self.tables[0].name not in ("sweep", "across"):
            return list(dict.fromkeys(line for found in self.members for line in small_print(found)))
        return once_each(self.members, lambda found: [orders_used(found), how_to_test(found)])[:_MOST_BRIEFS]

    @cached_property
    def reasons(self) -> Table:
        """Why each toggle gains. With several compilers, these are the first compiler's reasons."""
        if self.tables[0].name == "compilers":
            first = self.members[0]
            reasons = reasons_table([first])
            return replace(reasons, header=(describe_compiler(first), *reasons.header[1:]))
        return reasons_table(self.members, grid_names(self.members))

    @property
    def lone_reason(self) -> str:
        """The reason as a sentence, if the grid has a single toggle and so no table to show it in."""
        first, *others = self.members
        has_table = others or len(first.answer.credits) > 1 or first.about_diff.idle or first.is_ladder
        return "" if has_table or not self.reasons.rows else f"Why: {self.reasons.rows[0][-1]}."

    def short_tables(self, most_cells: int) -> Sequence[Table]:
        """For a pull request: of one grid, only some cells, and the kernels of its ends."""
        first, *others = self.members
        if others:
            return self.explained_tables
        return [*_explained(answer_tables(first, most_cells), first), end_kernels_table(first)]

    @property
    def explained_tables(self) -> Sequence[Table]:
        """The tables with the reasons: beside one grid's factors, or in a table of their own for more."""
        first, *others = self.members
        if not others:
            return _explained(self.tables, first)
        return [*self.tables, *([self.reasons] if self.reasons.rows else [])]


def _explained(tables: Sequence[Table], found: Attribution) -> list[Table]:
    return [with_reasons(each, found) if each.name in ("factors", "steps") else each for each in tables]


def briefs(attributions: Sequence[Attribution]) -> list[Brief]:
    """Kinds and targets are never pooled: each series of workloads has a brief of its own."""
    if [len(group) for group in compiler_groups(attributions)] == [len(attributions)]:
        return [_across_compilers(attributions)]
    made = list(map(_of_series, series(attributions)))
    if len(made) == 1:
        return made
    made = [replace(each, setting=_told_apart(each, made)) for each in made]
    if len(made) <= _MOST_BRIEFS:
        return made
    said = [f"{each.setting}: {each.sentences[0]}" for each in made[:_MOST_BRIEFS]]
    return [Brief(attributions, f"{len(made)} settings", said, [across_table(attributions)], apart=True)]


def report_title(attributions: Sequence[Attribution]) -> str:
    names = list(dict.fromkeys(filter(None, (found.kernel or found.source for found in attributions))))
    return f"Ablation of {listed(names, 3)}" if names else "Ablation report"


def overall_finding(attributions: Sequence[Attribution]) -> list[str]:
    """The sentences, the cautions and the setting. Of several briefs, each is one text after its setting."""
    made = briefs(attributions)
    if len(made) > 1:
        return [" ".join([f"{each.setting}.", *each.sentences, *each.trust, *each.cautions]) for each in made]
    return [*made[0].sentences, *made[0].trust, *made[0].cautions, f"{made[0].setting}."]


def series(attributions: Sequence[Attribution]) -> list[list[Attribution]]:
    """Groups the grids that differ only in their workload. Anchored grids are kept apart from the rest."""
    groups = grouped(
        attributions, lambda a: (setting(a.answer, workload=False), a.kernel, a.toggles, a.source)
    )
    return list(groups.values())


def compiler_groups(attributions: Sequence[Attribution]) -> list[list[Attribution]]:
    """Grids that differ only in their compiler, with an anchored one first."""
    groups = grouped(
        attributions, lambda a: (setting(a, compiler=False), a.kernel, tuple(cell.name for cell in a.cells))
    )
    return [
        sorted(group, key=lambda found: found.anchored is None)
        for group in groups.values()
        if len({found.compiler for found in group}) == len(group) > 1 and all(map(describe_compiler, group))
    ]


def _of_series(members: Sequence[Attribution]) -> Brief:
    first = members[0]
    if len(members) == 1:
        return Brief(members, setting(first), sentences(first), answer_tables(first))
    shown = [found.answer for found in members]
    return Brief(members, setting(first, workload=False), sweep_sentences(shown), [sweep_table(shown)])


def _across_compilers(attributions: Sequence[Attribution]) -> Brief:
    (members,) = compiler_groups(attributions)
    names = [f"the {name}".replace("the compiler", "compiler") for name in map(describe_compiler, members)]
    said = [f"With {name}: {' '.join(brief_sentences(a))}" for name, a in zip(names, members, strict=True)]
    return Brief(members, setting(members[0], compiler=False), said, [compilers_table(members)], apart=True)


def _told_apart(brief: Brief, among: Sequence[Brief]) -> str:
    """The brief's setting. If another brief has the same one, it adds what differs between them."""
    alike = [other.members[0] for other in among if other.setting == brief.setting]
    found = brief.members[0]
    if found.anchored and len({bool(other.anchored) for other in alike}) > 1:
        return f"{brief.setting}, anchored"
    if len({other.source for other in alike}) > 1:
        return f"{brief.setting}, from {found.source}"
    return (
        f"{brief.setting}, varying {listed(found.toggles)}"
        if len({a.toggles for a in alike}) > 1
        else brief.setting
    )
