"""What an estimated kernel spends its time on, by cause and line, for the reasons that a report gives."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import replace

from analysis.results import Cost
from study.targets.ascend_model.model.prices import Cause
from study.targets.protocol import Timing
from variants.launcher.source import users_place

_SMALLEST_SHARE = 0.002
# These come together, and have one remedy.
_JOINED = {
    Cause.SCALAR_WORK: "scalar work",
    Cause.SCALAR_UB: "scalar work",
    Cause.LOAD_BURSTS: "short bursts",
    Cause.STORE_BURSTS: "short bursts",
    Cause.DISPATCH: "handing out and starting programs",
    Cause.PROGRAM_START: "handing out and starting programs",
    Cause.LOAD_BYTES: "moving bytes",
    Cause.STORE_BYTES: "moving bytes",
    Cause.LOAD_LATENCY: "waiting for transfers to start",
    Cause.STORE_LATENCY: "waiting for transfers to start",
    Cause.VECTOR_DRAIN: Cause.VECTOR_WORK.words,
}


def costs_of(
    shares: Mapping[tuple[int, Cause], float], time_us: float, source: str, by_element: Container[int]
) -> tuple[Cost, ...]:
    """On the lines `by_element`, every cost comes from their going one element at a time."""
    texts = ["", *source.split("\n")]

    def words(line: int, cause: Cause) -> str:
        return "work on single elements" if line in by_element else _JOINED.get(cause, cause.words)

    return summed(
        Cost(words(line, cause), share * time_us, line, "".join(texts[line : line + 1]).strip())
        for (line, cause), share in shares.items()
        if share >= _SMALLEST_SHARE
    )


def in_users_files(timing: Timing, source: str, file: str) -> Timing:
    """For the source that a launcher's kernel was given. `file` is where that kernel is defined."""

    def placed(cost: Cost) -> Cost:
        own_file, line = users_place(source, cost.line, file)
        return replace(cost, file=own_file, line=line) if cost.line else cost

    kernels = (replace(each, costs=tuple(map(placed, each.costs))) for each in timing.kernels)
    return replace(timing, kernels=tuple(kernels))


def summed(costs: Iterable[Cost]) -> tuple[Cost, ...]:
    """One for each cause and line."""
    totals_us: dict[Cost, float] = defaultdict(float)
    for each in costs:
        totals_us[replace(each, us=0)] += each.us
    return tuple(replace(each, us=float(f"{us:.5g}")) for each, us in totals_us.items())
