"""Divides a diff by versions in between: those of --step, or each commit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from analysis.formats import listed
from analysis.results import AboutDiff, ToggleInfo
from study.subjects.diffs.comparison import VersionComparison
from study.subjects.diffs.division import IDLE, Division, shortened
from study.subjects.diffs.trial_log import TrialLog
from study.subjects.diffs.trials import TreeTrials
from variants.cells import MAX_TOGGLES
from variants.diff.changes import first_free, name_from
from variants.diff.patches import unified
from variants.diff.saved import BINARY
from variants.diff.ties import Hunks
from variants.diff.versions import Between

_MOST_NAMED = 3


@dataclass(frozen=True)
class _Step:
    """From one version to a later one, by their indexes. The old version is 0."""

    start: int
    end: int


class Ladder:
    def __init__(self, comparison: VersionComparison, log: TrialLog, are_commits: bool) -> None:
        self._comparison, self._ends, self._are_commits = comparison, comparison.ends, are_commits
        self._versions = [Between("the old version", "", self._ends.files(frozenset())), *self._ends.steps]
        if self._versions[-1].files:
            self._versions.append(Between("uncommitted edits" if are_commits else "the new version", "", {}))
        self.parts = len(self._versions) - 1
        self.trials = TreeTrials(comparison, log, self._tree, lambda on: self._versions[len(on)].name)

    def divide(self) -> Division:
        broken = [place for place in range(1, self.parts) if not self._works(place)]
        places = [place for place in range(self.parts + 1) if place not in broken]
        steps = list(map(_Step, places, places[1:]))
        idle = list(filter(self._is_idle, steps))
        acting = [step for step in steps if step not in idle] or [_Step(0, self.parts)]
        joined = self._joined(acting)
        toggles = list(self._toggles(joined))
        names = tuple(toggle.name for toggle in toggles)
        trees = {names[:count]: self._tree(_up_to(step.end)) for count, step in enumerate(joined, start=1)}
        about = AboutDiff(idle=self._idle_row(idle) if idle != steps else None, is_ladder=len(joined) > 1)
        cautions = []
        if broken:
            failing = listed([self._versions[place].name for place in broken], _MOST_NAMED)
            cautions.append(f"A version that does not pass the gate is part of the next step: {failing}.")
        if joined != acting:
            cautions.append(f"There are over {MAX_TOGGLES} steps, so some were joined. --step can choose.")
        return Division(
            tuple(toggles), {(): self._ends.old, **trees, names: self._ends.new}, about, tuple(cautions)
        )

    def _tree(self, on: Hunks) -> str:
        return self._comparison.trees.define(self._versions[len(on)].files)

    def _works(self, place: int) -> bool:
        self.trials.try_ahead(map(_up_to, range(place, self.parts)))
        return self.trials.works(_up_to(place))

    def _is_idle(self, step: _Step) -> bool:
        """The times must agree too, since the compiled code of C++ is not compared."""
        ends = _up_to(step.start), _up_to(step.end)
        return self.trials.same_work(*ends) and self.trials.same_time(*ends)

    def _joined(self, steps: Sequence[_Step]) -> list[_Step]:
        """Joins steps until they are within the limit of toggles. Those that buy nothing go first."""
        left = list(steps)

        def worth(at: int) -> tuple[bool, int]:
            own = left[at]
            return self.trials.gains(_up_to(own.start), _up_to(own.end)), left[at + 1].end - own.start

        while len(left) > MAX_TOGGLES:
            at = min(range(len(left) - 1), key=worth)
            left[at : at + 2] = [_Step(left[at].start, left[at + 1].end)]
        return left

    def _toggles(self, steps: Sequence[_Step]) -> Iterator[ToggleInfo]:
        names: list[str] = []
        for number, step in enumerate(steps, start=1):
            last = self._versions[step.end]
            words = (last.title, last.name) if self._are_commits else (last.name, last.title)
            candidates = [*map(name_from, words), f"step_{number}"]
            name = first_free(candidates, [*names, *self._comparison.reserved, IDLE])
            yield ToggleInfo(name, self._claim(step), tuple(names), diff=self._shown([step]))
            names.append(name)

    def _idle_row(self, idle: Sequence[_Step]) -> ToggleInfo | None:
        claim = listed(list(map(self._claim, idle)), _MOST_NAMED)
        return ToggleInfo(IDLE, claim, diff=self._shown(idle)) if idle else None

    def _claim(self, step: _Step) -> str:
        last, earlier = self._versions[step.end], step.end - step.start - 1
        title = f"{last.name} {last.title}".strip().replace("`", "'")
        return f"{title}, and {earlier} before it" if earlier else title

    def _shown(self, steps: Sequence[_Step]) -> str:
        parts = []
        for step in steps:
            ends = [self._versions[place].files for place in (step.start, step.end)]
            for path in sorted({*ends[0], *ends[1]}):
                files = [own[path] if path in own else self._comparison.trees.saved(path) for own in ends]
                old, new = (each.text(path) if each else None for each in files)
                if old != new and any(text and text.startswith(BINARY) for text in (old, new)):
                    parts.append(f"Files a/{path} and b/{path} differ\n")
                else:
                    parts.append(unified(path, old, new, 1))
        return shortened("".join(parts)) or "No file differs.\n"


def _up_to(place: int) -> Hunks:
    """A version as `TreeTrials` takes it: the set of the steps that lead to it."""
    return frozenset(range(place))
