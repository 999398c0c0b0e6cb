"""What an estimated kernel spends its time on, by cause and line, for the reasons that a report gives."""

import ast
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from analysis.formats import grouped
from analysis.results import Cost
from study.targets.ascend_model.lines import users_place
from study.targets.ascend_model.model.prices import TimeCause
from study.targets.protocol import Timing

_SMALLEST_SHARE = 0.002  # of the time; a smaller cost is left out
# A line is searched for one-element work if the causes below take at least this share of its time.
_SINGLE_ELEMENT_SHARE = 1 / 3
_SINGLE_ELEMENT_CAUSES = (
    TimeCause.SCALAR_WORK,
    TimeCause.SCALAR_UB,
    TimeCause.SCALAR_LOAD,
    TimeCause.SCALAR_STORE,
    TimeCause.FLAG,
    TimeCause.LOAD_LATENCY,
    TimeCause.STORE_LATENCY,
)
# The causes' names in a report. Causes that occur together and have the same remedy share a name.
_NAMES = {
    "program dispatch and start-up": (TimeCause.DISPATCH, TimeCause.PROGRAM_START),
    "scalar work": (TimeCause.SCALAR_WORK, TimeCause.SCALAR_UB),
    "waits between pipes": (TimeCause.FLAG,),
    "vector work": (TimeCause.VECTOR_WORK, TimeCause.VECTOR_DRAIN),
    "transfer start-up": (TimeCause.LOAD_LATENCY, TimeCause.STORE_LATENCY),
    "short bursts": (TimeCause.LOAD_BURSTS, TimeCause.STORE_BURSTS),
    "moving bytes": (TimeCause.LOAD_BYTES, TimeCause.STORE_BYTES),
    "contended loads": (TimeCause.LOAD_SHARING,),
    "contended stores or atomics": (TimeCause.STORE_SHARING,),
}
_NAME_OF = {cause: name for name, causes in _NAMES.items() for cause in causes}


def costs_of(
    shares: Mapping[tuple[int, TimeCause], float],
    time_us: float,
    source: str,
    operation_on: Callable[[int], str],
) -> tuple[Cost, ...]:
    """Turns shares of the time, by line and cause, into a report's costs.

    `operation_on(line)` names the operation that a line does one element at a time, or returns "". If there
    is one, all of that line's costs are reported as work on single elements.
    """
    texts, costs = _code_by_line(source), []
    large = [(line, cause, share) for (line, cause), share in shares.items() if share >= _SMALLEST_SHARE]
    for line, own in grouped(large, lambda each: each[0]).items():
        single_element_share = sum(share for _, cause, share in own if cause in _SINGLE_ELEMENT_CAUSES)
        mostly = line and single_element_share >= _SINGLE_ELEMENT_SHARE * sum(share for *_, share in own)
        operation, code = operation_on(line) if mostly else "", texts.get(line, "")
        for _, cause, share in own:
            words = "work on single elements" if operation else _NAME_OF.get(cause, cause.words)
            costs.append(Cost(words, share * time_us, line, code, operation=operation))
    return summed(costs)


@functools.lru_cache(16)
def _code_by_line(source: str) -> Mapping[int, str]:
    """Each line's text. The lines of a statement that spans several all get the whole statement."""
    texts = {number: text.strip() for number, text in enumerate(source.split("\n"), 1)}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Assign | ast.AugAssign | ast.Expr) and (node.end_lineno or 0) > node.lineno:
            texts |= dict.fromkeys(range(node.lineno, (node.end_lineno or 0) + 1), ast.unparse(node))
    return texts


def in_users_files(timing: Timing, source: str, file: str) -> Timing:
    """Moves each cost from its line in the generated `source` to the user's. `file` defines the kernel."""

    def placed(cost: Cost) -> Cost:
        own_file, line = users_place(source, cost.line)
        return replace(cost, file=own_file or Path(file).name, line=line) if cost.line else cost

    kernels = (replace(each, parts=tuple(map(placed, each.parts))) for each in timing.kernels)
    return replace(timing, kernels=tuple(kernels))


def summed(costs: Iterable[Cost]) -> tuple[Cost, ...]:
    """Adds up the costs that have the same cause and line."""
    totals_us: dict[Cost, float] = defaultdict(float)
    for each in costs:
        totals_us[replace(each, us=0)] += each.us
    return tuple(replace(each, us=float(f"{us:.5g}")) for each, us in totals_us.items())


def busy_cores(programs: int, cores: int) -> float:
    """How many cores are busy on average, if the programs take equally long."""
    return round(programs / math.ceil(programs / cores), 1)
