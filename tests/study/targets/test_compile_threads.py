import fcntl
import os
import threading

import pytest

from study.targets.compile_threads import CompileThreads


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(4))


def test_it_runs_on_the_cores_that_others_give_back(tmp_path):
    all_four, all_five = threading.Barrier(5, timeout=60), threading.Barrier(5, timeout=60)
    with CompileThreads(tmp_path) as first, CompileThreads(tmp_path) as second:
        for _ in range(4):
            first.submit(lambda: (all_four.wait(), all_four.wait()))
        all_four.wait()  # the first has every core
        side_by_side = [second.submit(all_five.wait) for _ in range(5)]
        all_four.wait()
        assert sorted(each.result() for each in side_by_side) == [0, 1, 2, 3, 4]


def test_with_every_core_taken_its_jobs_run_one_at_a_time(tmp_path):
    taken = [(tmp_path / f"core-{number}").open("w") for number in range(4)]
    for file in taken:
        fcntl.flock(file, fcntl.LOCK_EX)
    alone = threading.Lock()

    def job(number):
        assert alone.acquire(blocking=False)
        threading.Event().wait(0.01)
        alone.release()
        return 1 // number

    with CompileThreads(tmp_path) as threads:
        failing, *others = [threads.submit(job, number) for number in (0, 1, 1, 1)]
    assert (
        isinstance(failing.exception(), ZeroDivisionError) and [each.result() for each in others] == [1] * 3
    )
    for file in taken:
        file.close()
