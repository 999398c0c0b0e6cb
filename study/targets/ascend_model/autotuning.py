"""The model's autotuner: which of a kernel's configs has the lowest estimate."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from variants.plan import Plan

MOST_CONFIGS = 64  # each costs a compile of a second or two
# Triton's options for a GPU, which the Ascend compiler accepts and never reads.
IGNORED_OPTIONS = (
    "num_warps",
    "num_stages",
    "num_ctas",
    "num_buffers_warp_spec",
    "num_consumer_groups",
    "reg_dec_producer",
    "reg_inc_consumer",
)


@dataclass(frozen=True)
class Choice:
    number: int  # of the config, from 1
    cautions: tuple[str, ...] = ()


def fastest_config(
    plans: Mapping[int, Plan], estimate_us: Callable[[Sequence[int]], Mapping[int, float]]
) -> Choice:
    """Chooses among `plans`, which are keyed by config number.

    `estimate_us` gives the times of some configs, and omits those that cannot run. Above `MOST_CONFIGS`
    distinct configs, half of the tries are evenly spaced, and the rest are those most like the best of them.
    """
    first_alike: dict[str, int] = {}
    for number, plan in plans.items():
        first_alike.setdefault(repr(dataclasses.replace(plan, options=_effective_options(plan))), number)
    numbers = list(first_alike.values())
    if len(numbers) == 1:
        return Choice(numbers[0])
    if len(numbers) <= MOST_CONFIGS:
        return Choice(_fastest(numbers, estimate_us(numbers)))

    evenly_spaced = [numbers[round(place)] for place in np.linspace(0, len(numbers) - 1, MOST_CONFIGS // 2)]
    times_us = estimate_us(evenly_spaced)
    best = _fastest(evenly_spaced, times_us)
    others = [number for number in numbers if number not in evenly_spaced]
    others.sort(key=lambda number: (_count_differences(plans[number], plans[best]), abs(number - best)))
    nearest = others[: MOST_CONFIGS - len(evenly_spaced)]
    caution = (
        f"The model tried {MOST_CONFIGS} of the {len(numbers)} distinct configs of {plans[best].kernel}, so "
        "a faster one may have been missed. List fewer to have them all tried."
    )
    return Choice(_fastest([*evenly_spaced, *nearest], {**times_us, **estimate_us(nearest)}), (caution,))


def _fastest(numbers: Sequence[int], times_us: Mapping[int, float]) -> int:
    return min(numbers, key=lambda number: times_us.get(number, math.inf))


def _effective_options(plan: Plan) -> dict[str, Any]:
    return {name: value for name, value in plan.options.items() if name not in IGNORED_OPTIONS}


def _count_differences(one: Plan, other: Plan) -> int:
    own, theirs = ({**each.scalars, **each.constants, **_effective_options(each)} for each in (one, other))
    return sum(own.get(name) != theirs.get(name) for name in own.keys() | theirs.keys())
