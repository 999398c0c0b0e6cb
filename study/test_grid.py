"""The grid as a pytest-benchmark module: one test a cell, with the device's time as its clock.

    pytest study/test_grid.py --benchmark-only --target cuda -k "not baseline"
    pytest --pyargs study.test_grid --benchmark-only --benchmark-json grid.json

`ablate run` and `ablate peers` run this same module once for each block, and pass in their own schedule.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import pytest

from analysis.folder.schema import OK, rounded
from analysis.report.setting import describe_setting
from study.run.schedule import Schedule, Turn
from study.run.session import open_session


class DeviceClock:
    """The timer that pytest-benchmark reads. Each round advances it by one time that the target gave.

    It starts each round at zero, so that the round lasts exactly that time, with no rounding.
    """

    def __init__(self) -> None:
        self.now_s = 0.0
        self.play(())

    def play(self, samples_us: Iterable[float]) -> None:
        self._samples_s: Iterator[float] = (rounded(us / 1e6) for us in samples_us)

    def device_time(self) -> float:
        return self.now_s

    def reset(self) -> None:
        self.now_s = 0.0

    def step(self) -> None:
        self.now_s = next(self._samples_s, 0.0)  # --benchmark-cprofile adds a call


CLOCK = DeviceClock()


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    given = (each for each in metafunc.config.pluginmanager.get_plugins() if isinstance(each, Schedule))
    schedule = next(given, None) or open_session(metafunc.config)
    cases = [pytest.param(schedule, *each, id=schedule.name(*each)) for each in schedule.turns]
    metafunc.parametrize(("schedule", "workload", "turn"), cases)
    # -k also searches the names of a test's file and folders, where it would always find `grid`.
    for node in metafunc.definition.listchain()[1:-1]:
        node.name = ""


@pytest.mark.filterwarnings("ignore:Benchmark fixture was not used")  # by a cell that fails
@pytest.mark.benchmark(timer=CLOCK.device_time)
def test_cell(benchmark: Any, schedule: Schedule, workload: str, turn: Turn) -> None:
    outcome = schedule.take(workload, turn)  # a cell is timed only once it has passed the gate
    if outcome.status != OK:
        pytest.fail(f"{outcome.status}: {outcome.reason}", pytrace=False)
    benchmark.params = schedule.parameters(turn)  # a toggle's name need not suit a Python parameter
    benchmark.extra_info.update(schedule.labels(workload))
    benchmark.group = f"{workload}: {describe_setting(schedule.setup)}"
    benchmark.fullname = f"study/test_grid.py::{benchmark.name}"  # saved runs compare from any folder
    CLOCK.play(outcome.samples_us)
    benchmark.pedantic(CLOCK.step, setup=CLOCK.reset, rounds=len(outcome.samples_us))
