"""A family's peers as a subject. Each peer is a cell, and each workload is run once per layout."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

from analysis.folder.manifest import Settings
from analysis.folder.schema import OK, Prepared
from analysis.results import Caution, PublishedTime
from study.peers.sources import find_sources
from study.process.blame import attempt, reason
from study.process.forking import ForkServer
from study.process.progress import stage
from study.process.watched import HostedObject, WatchedTarget
from study.subjects.protocol import Outline, PreparedCell, Role, toggle_infos
from study.targets.known import find_target
from study.targets.protocol import CellFailure, Setup
from variants.cells import Cell, Grid
from variants.errors import InputError
from variants.family.workloads import check_bytes, choose_workloads
from variants.peers.contest import built_in_contests, load_contest
from variants.peers.floors import floors


class PeersSubject:
    """`sources` and `skipped` come from --source and --skip. Wheels' files are unpacked into `scratch`."""

    def __init__(
        self, settings: Settings, sources: Sequence[str], skipped: Sequence[str], scratch: Path
    ) -> None:
        dialect, module = find_target(str(settings.target)).dialect, built_in_contests()
        contest = load_contest(module, dialect)
        others = [peer.name for peer in contest.peers[1:]]
        if unknown := sorted(set(skipped) - set(others)):
            raise InputError(f"--skip is {unknown[0]!r}; on {settings.target} it should be one of {others}.")
        workloads = choose_workloads(contest.family, settings.workload or contest.workloads)
        for name, workload in workloads.items():
            check_bytes(contest.family, name, workload)
        everyone = [*contest.peers, *floors(contest, dialect)]
        self.peers = [peer for peer in everyone if peer.name not in skipped]
        self.sources = find_sources(everyone, sources, scratch)
        self.cases = {f"{name}, {layout}": (name, layout) for name in workloads for layout in contest.layouts}
        arguments = (module, workloads, self.sources, settings.seed)
        self._hosted = HostedObject("study.peers.implementations:Implementations", arguments)
        names = tuple(peer.name for peer in self.peers)
        grid = Grid(names, (), tuple((name,) for name in names))
        self.outline = Outline(
            name=contest.family.name,
            settings=settings,
            grid=grid,
            toggles=toggle_infos(grid),
            workloads={case: {} for case in self.cases},
        )

    def prepare(
        self, target: WatchedTarget, workload: str, wanted: Sequence[tuple[Cell, Role]], gate: bool = True
    ) -> list[PreparedCell]:
        ready = []
        with stage(f"{workload}: gating", len(wanted)) as advance:
            for cell, role in wanted:
                check = functools.partial(target.ask, self._hosted, "gate", (*self.cases[workload], *cell))
                try:
                    record, warnings = attempt(target, cell[0], check)
                    record = dataclasses.replace(record, warnings=(*warnings, *record.warnings))
                except CellFailure as failure:
                    record = Prepared(cell, role, failure.status, reason(failure))
                ready.append(self._restored(workload, cell, record))
                advance()
        return ready

    def restore(
        self, target: WatchedTarget, workload: str, recorded: Sequence[tuple[Cell, Prepared]]
    ) -> list[PreparedCell]:
        return [self._restored(workload, cell, record) for cell, record in recorded]

    def _restored(self, workload: str, cell: Cell, record: Prepared) -> PreparedCell:
        if record.status != OK:
            return PreparedCell(record)
        entry, config = (*self.cases[workload], *cell), record.tuned["config"]
        return PreparedCell(record, time=lambda target: target.ask(self._hosted, "time", entry, config))

    def count(
        self, target: WatchedTarget, server: ForkServer, workload: str, cells: Mapping[str, Prepared]
    ) -> Mapping[str, CellFailure]:
        return dict.fromkeys(cells, CellFailure("counters are not read for other implementations"))

    def user_files(self) -> Mapping[Path, bytes]:
        return {}

    def background(self, setup: Setup) -> tuple[Sequence[PublishedTime], Sequence[Caution]]:
        return (), ()
