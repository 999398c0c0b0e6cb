"""Compares a patched version with the new one, at the timed sizes and at awkward and larger ones."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from study.process.blame import reason
from study.process.progress import stage
from study.subjects.cell_runs import GateVerdict
from study.subjects.diffs.comparison import VersionComparison
from study.targets.protocol import CellFailure
from variants.errors import DefinitionError, InputError
from variants.launcher.options import Call


class OtherSizes:
    def __init__(self, comparison: VersionComparison) -> None:
        self._comparison, self._runs = comparison, comparison.runs(comparison.target)
        self.tried = 0  # the other sizes at which the new version ran, in the last comparison that passed

    def disagreement(self, tree: str) -> str:
        """How this tree differs from the new version, if at all. Sizes that the new one fails are skipped."""
        timed = [self._new_at(workload, {}) for workload in self._comparison.outline.workloads]
        calls, tried = [*timed, *dict.fromkeys(self._at_other_sizes())], 0
        with stage("checking the patch at other sizes", len(calls)) as advance:
            for new in calls:
                if verdict := self._verdict(new, tree):
                    if fault := _fault(verdict):
                        return f"the result differs from the new version {new.workload} ({fault})"
                    tried += new not in timed
                advance()
        if not tried:
            return "it could be tried at no other size. Give the launcher its sizes as parameters"
        self.tried = tried
        return ""

    def _at_other_sizes(self) -> Iterator[Call]:
        """Varies each size in turn: smaller and odd, no power of two, larger, and larger and odd."""
        for workload, fields in self._comparison.outline.workloads.items():
            for name, size in fields.items():
                if type(size) is int and size > 0:
                    others = {3 * size // 4 | 1, 3 * size, 4 * size, 4 * size + 1} - {size}
                    yield from (self._new_at(workload, {name: other}) for other in sorted(others))

    def _new_at(self, workload: str, sizes: dict[str, int]) -> Call:
        """The new version's call at these sizes. It gets a new workload name, and so is its own baseline."""
        comparison = self._comparison
        call = comparison.call_of(comparison.ends.new, "the new version", workload)
        fields = {**comparison.choices.workloads[workload].given, **sizes}
        name = "at " + (",".join(f"{key}={value}" for key, value in fields.items()) or "the timed size")
        return dataclasses.replace(call, workload=name, levels=tuple({**dict(call.levels), **sizes}.items()))

    def _verdict(self, new: Call, tree: str) -> GateVerdict | None:
        try:
            [verdict] = self._runs.check_all(
                [dataclasses.replace(new, cell="the patch", version=tree)], [new]
            )
        except (DefinitionError, InputError):  # the launcher refuses this size
            self._comparison.pool.start_again()
            return None
        return verdict if self._runs.baseline(new.workload) else None


def _fault(verdict: GateVerdict) -> str:
    if isinstance(verdict, CellFailure):
        return reason(verdict).rstrip(".")
    return next(iter((*verdict.other_forms, *verdict.oddities)), "")
