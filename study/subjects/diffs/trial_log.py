"""trials.json: all that a diff's split rests on, so that a resumed run finds it again with no trial."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from pathlib import Path

from analysis.folder.files import TRIALS, encode, read_json
from analysis.folder.writing import write_bytes
from variants.diff.trials import Stage

_USUAL_MINUTES = 10.0


@dataclass
class Findings:
    """What the trials found. The keys are the names of trees, which are digests of their files."""

    works: dict[str, bool] = field(default_factory=dict)
    work: dict[str, str] = field(default_factory=dict)  # a digest of its work; empty if a call fails
    gaps: dict[str, list[str]] = field(default_factory=dict)  # how two trees' times differ
    in_time: list[bool] = field(default_factory=list)  # each answer of `has_time_for`, to give again
    timing_s: float = 0.0  # for all the blocks of one cell


class TrialLog:
    """The findings, saved if there is a folder, and a clock. Of the study's `minutes`, `spent_s` are gone."""

    def __init__(
        self, folder: Path | None = None, minutes: float | None = None, spent_s: float = 0.0
    ) -> None:
        self._folder, self.minutes = folder, minutes or _USUAL_MINUTES
        self._started = time.monotonic() - spent_s
        self.found = (
            read_json(Findings, folder, TRIALS) if folder and (folder / TRIALS).exists() else Findings()
        )
        self._answers = 0

    def save(self) -> None:
        if self._folder:
            write_bytes(self._folder, TRIALS, encode(self.found, indent=None))

    @property
    def left_s(self) -> float:
        return 60 * self.minutes - (time.monotonic() - self._started)

    @property
    def ran_out(self) -> bool:
        return not all(self.found.in_time)

    def has_time_for(self, stage: Stage, needed_s: float) -> bool:
        if self._answers == len(self.found.in_time):
            self.found.in_time.append(self.left_s - needed_s >= 60 * self.minutes * (1 - stage.value))
        self._answers += 1
        return self.found.in_time[self._answers - 1]
