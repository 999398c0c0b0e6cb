"""Divides a diff into the changes that its hunks make, and describes them."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence, Set

from analysis.formats import as_given, plural
from analysis.results import AboutDiff, ToggleInfo
from study.subjects.diffs.comparison import VersionComparison
from study.subjects.diffs.division import IDLE, Division, shortened
from study.subjects.diffs.trial_log import TrialLog
from study.subjects.diffs.trials import TreeTrials
from study.subjects.stubbed import stub_notes
from variants.cells import MAX_TOGGLES
from variants.diff.changes import check_numbers, in_words, names_of, places_of, signed_lines
from variants.diff.ideas import Ideas, find_ideas
from variants.diff.orders import Subset, cells_to_time
from variants.diff.ties import Hunks, Ties
from variants.diff.titles import is_large, title_of
from variants.diff.trials import Stage


class ByHunks:
    def __init__(self, comparison: VersionComparison, log: TrialLog) -> None:
        self._comparison, self._log, self._ends = comparison, log, comparison.ends
        self.trials = TreeTrials(comparison, log, self._ends.version, in_words)
        if (reworded := self._ends.reworded) and not self.trials.is_same_work(reworded, self._ends.old):
            self._ends.keep_reworded_files_whole()
            check_numbers(comparison.named, self._ends.diff.hunks)
        self._diff, self._named = self._ends.diff, comparison.named
        self._by_names = Ties(self._diff, self._ends.reached, list(self._named.values()))

    @property
    def parts(self) -> int:
        """How many parts the source alone suggests. There are unlikely to be more changes than that."""
        return len(self._by_names.units)

    @functools.cached_property
    def ideas(self) -> Ideas:
        return find_ideas(self._diff, self._ends.reached, list(self._named.values()), self.trials)

    def divide(self) -> Division:
        ideas = self.ideas
        toggles = tuple(self._described(ideas.ties, ideas.changes, ideas.requires))
        chosen, possible = cells_to_time(ideas.requires, self._has_time_for)
        trees = {tuple(toggles[index].name for index in cell): self._tree(cell) for cell in chosen}
        lumps = (each.name for each, own in zip(toggles, ideas.changes, strict=True) if self._is_a_lump(own))
        about, cautions = AboutDiff(tuple(lumps), self._idle_row()), self._cautions(len(chosen), possible)
        return Division(toggles, trees, about, tuple(cautions), tuple(self._notes()))

    def listing(self) -> Iterator[str]:
        ties = self._by_names
        needs = [ties.needed(unit) - unit for unit in ties.units]
        requires = [{index for index, unit in enumerate(ties.units) if unit & each} for each in needs]
        for toggle, hunks in self._described(ties, ties.units, requires).items():
            needing = f", which needs {', '.join(toggle.requires)}" if toggle.requires else ""
            yield f"{toggle.name}{needing}: {toggle.claim}"
            yield from self._numbered(hunks)
        if ties.unreached:
            yield "No workload seems to reach these:"
            yield from self._numbered(ties.unreached)
        yield from (*self._ends.cautions, *stub_notes(self._ends.stubbed))
        yield "A run joins any of these that do not work apart. To name or join them: --change NAME=1,4,5."

    def _numbered(self, hunks: Hunks) -> Iterator[str]:
        for number in sorted(hunks):
            yield f"  hunk {number} in {self._diff.hunks[number].place}"
            yield from (f"    {line}" for line in signed_lines(self._diff.hunks[number]))

    def _tree(self, cell: Subset) -> str:
        """The tree of a cell. Only the last cell, which is the whole new version, has the idle hunks."""
        changes = self.ideas.changes
        if len(cell) == len(changes):
            return self._ends.new
        return self._ends.version(self.ideas.ties.applied(hunk for index in cell for hunk in changes[index]))

    def _has_time_for(self, cells: Sequence[Subset]) -> bool:
        return self._log.has_time_for(Stage.TIMING, self.trials.seconds_for(map(self._tree, cells)))

    def _described(
        self, ties: Ties, changes: Sequence[Hunks], requires: Sequence[Set[int]]
    ) -> dict[ToggleInfo, Hunks]:
        """A toggle for each change, with the hunks that it adds on top of the changes that it requires."""
        befores = [ties.applied(hunk for index in each for hunk in changes[index]) for each in requires]
        owns = [ties.applied(a | b) - b or a for a, b in zip(changes, befores, strict=True)]
        # A new kernel that these workloads never launch must not seem to have bought the time.
        hunks_to_name = [own & (ties.named | self._ends.reached) or own for own in owns]
        names = names_of(hunks_to_name, self._diff, self._named, {*self._comparison.reserved, IDLE})
        described = {}
        for name, own, to_name, before, needs in zip(
            names, owns, hunks_to_name, befores, requires, strict=True
        ):
            needed = tuple(names[index] for index in sorted(needs))
            shown = f"{in_words(own)}\n{self._diff.shown(before - own, own)}"
            described[ToggleInfo(name, title_of(to_name, self._diff), needed, diff=shown)] = own
        return described

    def _idle_row(self) -> ToggleInfo | None:
        if not (idle := self.ideas.idle):
            return None
        claim = f"{plural(len(idle), 'other hunk')} in {places_of(idle, self._diff.hunks)}"
        shown = self._diff.shown(self._diff.hunks.keys() - idle, idle)
        return ToggleInfo(IDLE, claim, diff=shortened(f"{in_words(idle)}\n{shown}"))

    def _is_a_lump(self, change: Hunks) -> bool:
        """Whether a change may hide several ideas: it is large, or is a whole diff of several parts."""
        ties = self.ideas.ties
        parts = sum(unit <= change for unit in ties.units)
        if not parts or change & ties.named:
            return False
        is_whole = len(self.ideas.changes) == 1
        own = ties.applied(change) if is_whole else change
        return is_large([self._diff.hunks[number] for number in own]) or (is_whole and parts > 1)

    def _cautions(self, cells: int, possible: int) -> Iterator[str]:
        if not self.ideas.ties.units and not self._ends.reached:
            yield (
                "No workload was seen to reach any changed line. Check that the launcher calls the code that "
                "you changed."
            )
        if self._log.ran_out:
            yield (
                f"To end within {as_given(self._log.minutes)} minutes, fewer versions were run, so a change "
                "may hold several ideas or only a part of one. --minutes allows more."
            )
        if grown := [name for name, hunks in self._named.items() if hunks not in self.ideas.changes]:
            yield f"What --change calls {', '.join(grown)} was joined with other hunks that it is tied to."
        if cells < possible:
            yield f"{cells} of {possible:,} cells were timed. For all of them, join changes with --change."

    def _notes(self) -> Iterator[str]:
        if self.ideas.joined:
            yield f"The diff has over {MAX_TOGGLES} parts, so neighbours were joined. --change can choose."
        if self.ideas.cut_short and not self._log.ran_out:
            yield "Not every split was tried, so a change may hold several. --change can name them."
