"""`--counters`: each cell is called once more under Nsight Compute, in a process that times nothing."""

import dataclasses
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from analysis.folder.manifest import Settings
from analysis.folder.schema import CELL, OK, cell_name
from study.process.blame import reason
from study.process.forking import ForkServer
from study.process.progress import say
from study.process.watched import WatchedTarget
from study.subjects.protocol import PreparedCell, Subject
from study.targets.cuda import counters
from study.targets.known import find_target
from variants.errors import AblationError, InputError


def drop_if_unreadable(settings: Settings) -> Settings:
    """The settings, with `counters` turned off if they cannot be read. It then prints why."""
    if not settings.counters:
        return settings
    if find_target(str(settings.target)).dialect != "cuda":
        raise InputError(f"--counters is for cuda. {settings.target} gives its reasons without it.")
    if obstacle := counters.obstacle(settings.device or 0):
        say(f"The run goes on without --counters: {obstacle}.")
        return dataclasses.replace(settings, counters=None)
    return settings


class Counting:
    """Reads one workload's counters, through a fork server that runs under ncu.

    Each workload needs its own, since ncu writes its log only when it exits. Enter it before gating the
    cells, so that the server starts meanwhile.
    """

    def __init__(self, subject: Subject, target: WatchedTarget) -> None:
        self._subject, self._target = subject, target
        self._log = Path(tempfile.mkdtemp(dir=target.server.scratch), "counters.csv")
        self._server = ForkServer(counters.command(self._log))

    def __enter__(self) -> "Counting":
        self._server.load("torch", find_target(self._target.name).module, *self._target.server.loaded)
        return self

    def __exit__(self, *_: object) -> None:
        self._server.close()

    def counted(self, workload: str, kernels: Sequence[PreparedCell]) -> list[PreparedCell]:
        """The same cells, each with its kernels' counters or a warning."""
        wanted = {
            number: each.record
            for number, each in enumerate(kernels)
            if (each.record.role, each.record.status) == (CELL, OK)
        }
        labelled = {counters.label(number): record for number, record in wanted.items()}
        failures = self._subject.count(self._target, self._server, workload, labelled)
        self._server.close()
        reader = self._target.server.fork()  # demangling needs torch, which is slow to import here
        try:
            found = reader.request("run", counters.read, (self._log,))
        finally:
            reader.end()
        return [
            _with_counters(each, found.get(number), failures.get(counters.label(number)))
            if number in wanted
            else each
            for number, each in enumerate(kernels)
        ]


def _with_counters(
    ready: PreparedCell, facts: Mapping[str, Mapping[str, float]] | None, failure: AblationError | None
) -> PreparedCell:
    record = ready.record
    if facts and not failure:
        return dataclasses.replace(ready, record=dataclasses.replace(record, counters=facts))
    warning = f"{cell_name(record.on)}: no counters were read ({reason(failure or 'ncu saw no kernel')})."
    return dataclasses.replace(
        ready, record=dataclasses.replace(record, warnings=(*record.warnings, warning))
    )
