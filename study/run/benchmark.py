"""One block through pytest-benchmark, whose clock here moves only by the times that the target gives."""

import contextlib
import dataclasses
import os
import platform
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from study.folder.files import CannotWrite
from study.folder.manifest import OK, Outcome, encode, rounded
from study.run.blame import label
from variants.errors import MissingRequirement

# Neither the user's settings nor their plugins may reach this session: xdist, for one, turns timing off.
_ARGUMENTS = (
    *("test_grid.py", "-c", "pytest.ini", "--noconftest", "--import-mode=importlib", "--assert=plain"),
    *("-p", "pytest_benchmark.plugin", "--benchmark-only", "--benchmark-quiet"),
    *(f"-pno:{name}" for name in ("terminal", "capture", "cacheprovider", "faulthandler", "logging")),
    "-pno:unraisableexception",  # it collects garbage five times, which takes longer than a GPU's block
)


@dataclass(frozen=True)
class Turn:
    """One kernel's place in a block. `take` times it, or tells why it has no time."""

    on: tuple[str, ...]
    role: str
    take: Callable[[], Outcome]


class _DeviceClock:
    """Restarts at zero before each round, so that the difference of two readings is the sample itself."""

    def __init__(self) -> None:
        self.samples_s: Iterator[float] = iter(())
        self._now_s = 0.0

    def device_time(self) -> float:
        return self._now_s

    def reset(self) -> None:
        self._now_s = 0.0

    def step(self) -> None:
        self._now_s = next(self.samples_s)


class _Block:
    """A pytest plugin that makes one test of each turn."""

    def __init__(self, turns: Sequence[Turn], toggles: Sequence[str], about: Mapping[str, Any]) -> None:
        self._turns, self._toggles, self._about = turns, toggles, about
        self._clock = _DeviceClock()
        self._benchmarks: list[Any] = []
        self.outcomes: list[Outcome] = []
        self.document: dict[str, Any] = {}
        self.stopped_by: BaseException | None = None

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        timer = pytest.mark.benchmark(timer=self._clock.device_time, group=self._about["workload"])
        cases = [
            pytest.param((self, turn), id=label(turn.on, turn.role), marks=timer) for turn in self._turns
        ]
        metafunc.parametrize("case", cases)

    def time(self, benchmark: Any, turn: Turn) -> None:
        try:
            outcome = turn.take()
        except BaseException as error:
            self.stopped_by = error
            pytest.exit("the run stops")
        self.outcomes.append(dataclasses.replace(outcome, samples_us=()))
        if outcome.status != OK:
            pytest.fail(outcome.reason, pytrace=False)
        # Set here, because a toggle's name need not be one that a Python parameter can have.
        benchmark.params = {**{name: name in turn.on for name in self._toggles}, "role": turn.role}
        benchmark.extra_info.update(self._about)
        self._clock.samples_s = (rounded(us / 1e6) for us in outcome.samples_us)
        benchmark.pedantic(self._clock.step, setup=self._clock.reset, rounds=len(outcome.samples_us))
        self._benchmarks.append(benchmark.stats)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # The default descriptions name the host and the user's repository, and runs get published.
        machine = {"machine": platform.machine(), "system": platform.system()}
        self.document = session.config.hook.pytest_benchmark_generate_json(
            config=session.config,
            benchmarks=self._benchmarks,
            include_data=True,
            machine_info={**machine, "python_version": platform.python_version()},
            commit_info={},
        )


def test_cell(benchmark: Any, case: tuple[_Block, Turn]) -> None:
    block, turn = case
    block.time(benchmark, turn)


def run_block(turns: Sequence[Turn], toggles: Sequence[str], about: Mapping[str, Any]) -> bytes:
    """pytest-benchmark's JSON. It knows only of turns that have a time, so `outcomes` is added for all."""
    block = _Block(turns, toggles, about)
    with _isolated():
        status = pytest.main(list(_ARGUMENTS), plugins=[block])
    if block.stopped_by:
        raise block.stopped_by
    if status == pytest.ExitCode.INTERRUPTED:
        raise KeyboardInterrupt
    timed = sum(outcome.status == OK for outcome in block.outcomes)
    if len(block.outcomes) != len(turns) or len(block.document.get("benchmarks", ())) != timed:
        raise MissingRequirement(
            f"pytest-benchmark did not run the block (pytest {pytest.__version__} ended with {status!r}). "
            "Reinstall both: pip install --upgrade pytest pytest-benchmark"
        )
    outcomes = [{key: value for key, value in vars(each).items() if value} for each in block.outcomes]
    return encode({**block.document, "outcomes": [{"on": (), **each} for each in outcomes]}, indent=None)


@contextlib.contextmanager
def _isolated() -> Iterator[None]:
    """An empty folder to run in, and none of the user's variables for pytest."""
    with contextlib.ExitStack() as stack:
        try:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ablate-block-")))
            (folder / "pytest.ini").write_text("[pytest]\n")
            (folder / "test_grid.py").write_text(f"from {__name__} import test_cell\n")
        except OSError as error:
            raise CannotWrite("a temporary folder (TMPDIR)", error) from None
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name in [name for name in os.environ if name.startswith("PYTEST_")]:
            patch.delenv(name)
        patch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        patch.chdir(folder)
        yield
