"""No config is passed over in silence."""

import dataclasses
import itertools

import pytest

from study.targets.ascend_model.autotuning import IGNORED_OPTIONS, MOST_CONFIGS, fastest_config
from study.targets.ascend_model.toolchain.compiler import _SMALLEST_PLAN, Compiler


def choose(configs, time_us):
    """Each config is constants and options. Returns the chosen one, how many were tried, and the cautions."""
    plans = {
        number: dataclasses.replace(_SMALLEST_PLAN, constants=constants, options=options)
        for number, (constants, options) in enumerate(configs, 1)
    }
    tried = []

    def estimate_us(numbers):
        tried.extend(numbers)
        return {number: time_us(**plans[number].constants, **plans[number].options) for number in numbers}

    choice = fastest_config(plans, estimate_us)
    return configs[choice.number - 1], len(tried), choice.cautions


def test_configs_that_differ_only_in_ignored_options_are_one():
    configs = [
        ({"TILE": tile}, {"num_warps": warps, "multibuffer": copies})
        for tile, warps, copies in itertools.product(range(1, 21), (1, 2, 4, 8), (False, True))
    ]
    found = choose(configs, lambda TILE, num_warps, multibuffer: 100 - TILE - multibuffer)
    assert found == (({"TILE": 20}, {"num_warps": 1, "multibuffer": True}), 40, ())


def test_past_the_limit_it_looks_near_the_best_and_cautions():
    configs = [({"M": m, "N": n}, {}) for m, n in itertools.product(range(12), repeat=2)]
    (best, _), tried, [caution] = choose(configs, lambda M, N: 1 + abs(M - 10) + abs(N - 7))
    assert (best, tried) == ({"M": 10, "N": 7}, MOST_CONFIGS)
    assert f"{MOST_CONFIGS} of the 144 distinct configs of fill" in caution


@pytest.mark.slow
def test_the_compiler_does_ignore_those_options():
    compiler = Compiler("Ascend910B3")
    given = dataclasses.replace(_SMALLEST_PLAN, options=dict.fromkeys(IGNORED_OPTIONS, 2))
    assert compiler.compile(given).text == compiler.compile(_SMALLEST_PLAN).text
