"""A launcher, called once for each cell in a process of its own, and what it launched there."""

from __future__ import annotations

import contextlib
import math
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from variants.cells import MAX_CELLS, Cell, Grid
from variants.errors import AblationError, DefinitionError, UnsupportedInput
from variants.family.definition import Published
from variants.origin import Origin
from variants.plan import Plan, Scalar

if TYPE_CHECKING:
    import torch

ORDER, REPLY = "order.pickle", "reply.pickle"
# The process adds a line to the first before each import and call, and writes its stack to the second.
STEPS, STACK = "steps.txt", "stack.txt"
_POLL_S = 0.2
_LAST_WORDS_S = 2.0
_NOT_THE_USERS = (
    *(sysconfig.get_path(part) for part in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]),
)


@dataclass(frozen=True, kw_only=True)
class Order:
    """The user's flags as typed. `device` is torch's; "cpu" stands for an Ascend `chip` with `cores`."""

    launcher: str
    reference: str | None = None
    vary: Sequence[str] = ()
    on: Sequence[str] = ()
    off: Sequence[str] = ()
    workloads: Sequence[str] = ()
    seed: int = 0
    device: str = "cpu"
    chip: str = ""
    cores: int = 0
    max_bytes: int = 1 << 30
    max_calls: int = MAX_CELLS
    timeout_s: float = math.inf  # for each import and call


@dataclass(frozen=True)
class Arguments:
    """A launcher's workload: the values of its parameters that do not vary."""

    name: str
    fields: Mapping[str, Scalar]


@dataclass(frozen=True)
class CapturedCell:
    """Each tensor is in a file named by its digest, which cells with the same values share."""

    plan: Plan
    reference: tuple[str, ...] | None


@dataclass(eq=False, kw_only=True)
class Launcher:
    """`cells` is keyed by workload and cell. One that the launcher declined has the reason instead."""

    name: str
    origin: Origin
    grid: Grid
    workloads: Mapping[str, Arguments]
    cells: Mapping[tuple[str, Cell], CapturedCell | str]
    modules: tuple[
        Path, ...
    ]  # the user's other files that hold a part of a kernel, or lie beside the launcher
    notes: tuple[str, ...]
    folder: Path
    published: Sequence[Published] = ()
    _last: dict[str, tuple[Any, Any]] = field(default_factory=dict, repr=False)

    def plan(self, workload: Arguments, cell: Cell) -> Plan:
        return self._captured(workload, cell).plan

    def inputs(self, workload: Arguments, cell: Cell) -> Mapping[str, torch.Tensor]:
        """The same object for as long as the values are the same."""
        buffers = self.plan(workload, cell).buffers
        return self._loaded("inputs", {buffer.name: buffer.digest for buffer in buffers})

    def reference(self, workload: Arguments, cell: Cell) -> Sequence[torch.Tensor] | None:
        files = self._captured(workload, cell).reference
        return None if files is None else list(self._loaded("reference", dict(enumerate(files))).values())

    def _captured(self, workload: Arguments, cell: Cell) -> CapturedCell:
        captured = self.cells[workload.name, cell]
        if isinstance(captured, str):
            raise UnsupportedInput(captured)
        return captured

    def _loaded(self, slot: str, files: Mapping[Any, str]) -> Mapping[Any, torch.Tensor]:
        import torch

        held, tensors = self._last.get(slot, (None, {}))
        if held != files:
            tensors = {key: torch.load(self.folder / file) for key, file in files.items()}
            self._last[slot] = files, tensors
        return tensors


def load_launcher(order: Order) -> Launcher:
    """The user's code, its imports and its hold on the device all end with that process."""
    folder = Path(tempfile.mkdtemp(prefix="ablate-launcher-"))
    try:
        launcher = _ask(order, folder)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    weakref.finalize(launcher, shutil.rmtree, folder, ignore_errors=True)
    return launcher


def _ask(order: Order, folder: Path) -> Launcher:
    (folder / ORDER).write_bytes(pickle.dumps(order))
    # This process's import path, since a bare checkout is on no other.
    start = "import sys; sys.path[:] = sys.argv[2:]; import variants.launcher.calling as c; c.main()"
    command = [sys.executable, "-c", start, str(folder), *(entry or os.curdir for entry in sys.path)]
    (folder / STEPS).touch()
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=2) as process:  # stdout is for results
        try:
            status = _wait(process, folder / STEPS, order.timeout_s)
        finally:
            _stop(process)
    if status is None:
        raise _hang(order, folder)
    if not (folder / REPLY).exists():
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        raise DefinitionError(
            f"The process that calls {order.launcher} ended ({cause}). Check that the file runs by itself, "
            "and that the workload fits in memory."
        )
    reply = pickle.loads((folder / REPLY).read_bytes())
    if isinstance(reply, AblationError):
        raise reply
    return reply


def _wait(process: subprocess.Popen[bytes], steps: Path, timeout_s: float) -> int | None:
    """Its exit status, or None if one step took too long. Waits are counted, so Ctrl-Z is no hang."""
    waited_s, written = 0.0, 0
    while waited_s < timeout_s:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(_POLL_S)
        before, written = written, steps.stat().st_size
        waited_s = waited_s + _POLL_S if 0 < before == written else 0.0
    return None


def _stop(process: subprocess.Popen[bytes]) -> None:
    """With whatever it started and may be waiting for. SIGTERM makes it write its stack."""
    if process.poll() is not None:
        return
    import psutil

    started = psutil.Process(process.pid).children(recursive=True)
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_LAST_WORDS_S)
    for each in (process, *started):
        with contextlib.suppress(psutil.Error):
            each.kill()


def _hang(order: Order, folder: Path) -> DefinitionError:
    step = (folder / STEPS).read_text(encoding="utf-8").splitlines()[-1]
    # faulthandler escapes a path's other characters as Python does.
    frames = re.findall(r'File "(.*)", line (\d+)', (folder / STACK).read_text(encoding="unicode_escape"))
    where = next((f"{Origin(file, int(line))}: " for file, line in frames if is_users(file)), "")
    return DefinitionError(
        f"{where}{step} did not finish in {order.timeout_s:g} s. Launches are only recorded here, so nothing "
        "may wait for a kernel's result. If it is only slow, raise --timeout."
    )


def is_users(file: str) -> bool:
    return not file.startswith(_NOT_THE_USERS) and Path(file).is_file()
