"""Triton's own autotuner under `Tuning`, with made-up times."""

import sys
from collections import Counter

import pytest

from study.targets.tuning import Tuning
from variants.launcher.files_used import traced_rows
from variants.launcher.launches import Launch
from variants.launcher.options import TUNED

triton = pytest.importorskip("triton")

TRUE_MS = {16: 3.0, 32: 1.0, 64: 2.0}


class Kernel:
    """In place of a jitted function. A launch gives its tile."""

    arg_names = ("sizes",)

    def __init__(self):
        self.fn = lambda: None

    def run(self, *sizes, TILE, **_):
        self.latest = TILE


def chosen_tile(kept, timer, *sizes, **options):
    """`timer` takes a tile and gives its time."""
    kernel = Kernel()

    def timed(call, quantiles):
        call()
        return [timer(kernel.latest)] * len(quantiles)

    configs = [triton.Config({"TILE": tile}) for tile in TRUE_MS]
    tuner = triton.autotune(configs, key=[], **{"do_bench": triton.testing.do_bench, **options})(kernel)
    with Tuning(kept, lambda: None, timed).around(Launch(tuner, (1,), sizes, {}, (), TUNED)):
        tuner.run(*sizes, grid=(1,), warmup=False)
    return kernel.latest


@pytest.mark.parametrize("disturbed", [1, 2])
def test_one_disturbed_timing_does_not_decide(tmp_path, disturbed):
    timings = Counter()

    def timer(tile):
        timings[tile] += 1
        return 9.0 if (tile, timings[tile]) == (32, disturbed) else TRUE_MS[tile]

    assert chosen_tile(tmp_path, timer) == 32


def test_a_choice_is_kept_only_for_the_same_arguments(tmp_path):
    assert chosen_tile(tmp_path, TRUE_MS.get, 1, 2, 3) == 32
    assert chosen_tile(tmp_path, float, 1, 2, 3) == 32
    assert chosen_tile(tmp_path, float, 1, 2, 4) == 16


def test_the_users_own_timer_is_kept(tmp_path):
    falling = iter([3, 2, 1])
    assert chosen_tile(tmp_path, TRUE_MS.get, do_bench=lambda call, quantiles: [next(falling)]) == 64


def test_configs_are_not_timed_under_a_diffs_trace(tmp_path):
    def timer(tile):
        return tile if sys.gettrace() else TRUE_MS[tile]

    with traced_rows():
        assert chosen_tile(tmp_path, timer) == 32
        assert sys.gettrace()
