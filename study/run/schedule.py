"""Timing through pytest-benchmark: what `test_grid.py` is to time, and running it for one block."""

import dataclasses
import os
import platform
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from analysis.folder.files import encode
from analysis.folder.schema import OK, Outcome, rounded
from analysis.results import Background, Level, ToggleInfo
from study.process.blame import label
from study.targets.protocol import Setup
from variants.errors import MissingRequirement

_MODULE = Path(__file__).parents[1] / "test_grid.py"
# Keep out the user's pytest settings and plugins: xdist, for one, turns timing off.
_ARGUMENTS = (
    *("-c", os.devnull, "--noconftest", "--import-mode=importlib", "--assert=plain"),
    *("-p", "pytest_benchmark.plugin", "--benchmark-only", "--benchmark-quiet"),
    f"--benchmark-storage=file://{os.devnull}",  # or it would leave an empty folder
    *(f"-pno:{name}" for name in ("terminal", "capture", "cacheprovider", "faulthandler", "logging")),
    "-pno:unraisableexception",  # it collects garbage five times, which takes longer than a GPU's block
)


@dataclass(frozen=True)
class Turn:
    """One kernel's place in a block. `take` times it, or returns why it has no time."""

    on: tuple[str, ...]
    role: str
    take: Callable[[], Outcome]


class Schedule:
    """A pytest plugin that holds the turns to time, each with its workload, and collects their outcomes."""

    setup: Setup

    def __init__(
        self, turns: Sequence[tuple[str, Turn]], toggles: Sequence[ToggleInfo], block: int = 1
    ) -> None:
        self.turns, self.toggles, self.block = turns, toggles, block
        self.outcomes: list[tuple[str, Outcome]] = []

    def name(self, workload: str, turn: Turn) -> str:
        return f"{workload}-{label(turn.on, turn.role)}"

    def parameters(self, turn: Turn) -> dict[str, Level | None]:
        """Each toggle's state, and each factor's level."""
        off = {t.factor_name: t.first_level if t.factor else False for t in self.toggles}
        on = {t.factor_name: t.level if t.factor else True for t in self.toggles if t.name in turn.on}
        return {**off, **on, "role": turn.role}

    def labels(self, workload: str) -> dict[str, Level]:
        about = {
            name: getattr(self.setup, name) for name in ("target", "kind", "cache", "compiler", "timing")
        }
        return {
            "workload": workload,
            **{name: each for name, each in about.items() if each},
            "block": self.block,
        }

    def take(self, workload: str, turn: Turn) -> Outcome:
        outcome = turn.take()
        outcome = dataclasses.replace(outcome, samples_us=tuple(map(rounded, outcome.samples_us)))
        self.outcomes.append((workload, outcome))
        return outcome

    def pytest_benchmark_update_json(self, output_json: dict[str, Any]) -> None:
        """pytest-benchmark knows only of turns that have a time, so `outcomes` is added for all."""
        output_json["outcomes"] = [
            {"workload": workload, "on": each.on}
            | {key: value for key, value in vars(each).items() if value and key != "samples_us"}
            for workload, each in self.outcomes
        ]


@dataclass(frozen=True)
class TimedBlock:
    """`outcomes` are in the order of the turns, and `document` is pytest-benchmark's JSON."""

    outcomes: tuple[Outcome, ...]
    document: Mapping[str, Any]

    def json(self, background: Background | None = None) -> bytes:
        return encode({**self.document, **({"background": background} if background else {})}, indent=None)


class _BlockSchedule(Schedule):
    """The schedule of one block of `ablate run`, whose pytest session prints nothing.

    An error is therefore kept in `stopped_by`, and `run_block` raises it after the session.
    """

    stopped_by: BaseException | None = None
    document: dict[str, Any] | None = None

    def take(self, workload: str, turn: Turn) -> Outcome:
        try:
            return super().take(workload, turn)
        except BaseException as error:
            self.stopped_by = error
            pytest.exit("the run stops")

    def pytest_sessionfinish(self, session: Any) -> None:
        # The default descriptions name the host and the user's repository, and runs get published.
        machine = {"machine": platform.machine(), "system": platform.system()}
        self.document = session.config.hook.pytest_benchmark_generate_json(
            config=session.config,
            benchmarks=session.config._benchmarksession.benchmarks,
            include_data=True,
            machine_info={**machine, "python_version": platform.python_version()},
            commit_info={},
        )


def run_block(
    turns: Sequence[Turn], setup: Setup, workload: str, toggles: Sequence[ToggleInfo] = (), block: int = 1
) -> TimedBlock:
    """Run `test_grid.py` in this process, with one test for each turn, in their order."""
    schedule = _BlockSchedule([(workload, turn) for turn in turns], toggles, block)
    schedule.setup = setup
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("PYTEST_")]:
            patch.delenv(name)
        patch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        patch.setenv("GIT_DIR", os.devnull)  # pytest-benchmark would describe the user's repository each time
        patch.chdir(_MODULE.parent)  # pytest reads brackets in a path as a test's parameters
        status = pytest.main([_MODULE.name, "--rootdir=.", "--confcutdir=.", *_ARGUMENTS], plugins=[schedule])
    if schedule.stopped_by:
        raise schedule.stopped_by
    if status == pytest.ExitCode.INTERRUPTED:
        raise KeyboardInterrupt
    outcomes, document = tuple(each for _, each in schedule.outcomes), schedule.document or {}
    timed = sum(outcome.status == OK for outcome in outcomes)
    if len(outcomes) != len(turns) or len(document.get("benchmarks", ())) != timed:
        raise MissingRequirement(
            f"pytest-benchmark did not run the block (pytest {pytest.__version__} ended with {status!r}). "
            "Reinstall both: pip install --upgrade pytest pytest-benchmark"
        )
    schedule.pytest_benchmark_update_json(document)
    return TimedBlock(outcomes, document)
