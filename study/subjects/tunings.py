"""Gives each cell the fastest of its tuned values that passes the gate.

All values are timed, and as few as possible are gated. These timings only choose, and are not reported.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from study.process.blame import reason
from study.process.progress import stage
from study.subjects.cell_runs import GateVerdict
from study.targets.protocol import CellFailure, NotCompiled, NotLaunchable, Unsupported
from variants.cells import Cell
from variants.launcher.options import Call
from variants.plan import Scalar

TunedValues = Mapping[str, Scalar]
Advance = Callable[[], None]


@dataclass(frozen=True)
class Option:
    """A cell with one combination of the values that --tune lists."""

    cell: Cell
    tuning: TunedValues
    call: Call


@dataclass(frozen=True)
class ChosenOption:
    option: Option
    verdict: GateVerdict
    warnings: tuple[str, ...]


def choose_tunings(
    workload: str,
    cells: Sequence[Sequence[Option]],
    time_all: Callable[[Sequence[Call], Advance], Sequence[float | CellFailure]],
    gate_all: Callable[[Sequence[Call], Advance], Sequence[GateVerdict]],
) -> list[ChosenOption]:
    """`cells` has each cell's options. The fastest is gated first, and the others only if that fails."""
    times_us: dict[Call, float] = {}
    failures: dict[Call, CellFailure] = {}
    if calls := [option.call for options in cells if len(options) > 1 for option in options]:
        with stage(f"{workload}: tuning", len(calls)) as advance:
            for call, outcome in zip(calls, time_all(calls, advance), strict=True):
                if isinstance(outcome, CellFailure):
                    failures[call] = outcome
                else:
                    times_us[call] = outcome

    def gate(options: Sequence[Option]) -> dict[Call, GateVerdict]:
        calls = [option.call for option in options]
        with stage(f"{workload}: compiling and gating", len(calls)) as advance:
            return dict(zip(calls, gate_all(calls, advance), strict=True))

    ranked = [_fastest_first(options, times_us) for options in cells]
    verdicts = gate([options[0] for options in ranked])
    failed = [options for options in ranked if isinstance(verdicts[options[0].call], CellFailure)]
    if slower := [option for options in failed for option in options[1:]]:
        verdicts |= gate(slower)
    failures |= {call: each for call, each in verdicts.items() if isinstance(each, CellFailure)}

    chosen = [next((each for each in options if each.call not in failures), options[0]) for options in ranked]
    return [
        ChosenOption(option, verdicts[option.call], tuple(_warnings(options, failures)))
        for option, options in zip(chosen, cells, strict=True)
    ]


def _fastest_first(options: Sequence[Option], times_us: Mapping[Call, float]) -> list[Option]:
    """If no option has a time, returns the first, so that the gate says what is wrong with it."""
    timed = [option for option in options if option.call in times_us]
    return sorted(timed, key=lambda option: times_us[option.call]) or [options[0]]


def _warnings(options: Sequence[Option], failures: Mapping[Call, CellFailure]) -> Iterator[str]:
    """One for each option that failed, unless it only did not compile or fit, which tuning expects."""
    for option in options:
        failure = failures.get(option.call)
        if failure and not isinstance(failure, NotCompiled | NotLaunchable | Unsupported):
            values = ", ".join(f"{name}={level}" for name, level in option.tuning.items())
            outcome = f"{failure.status}: {reason(failure)}"
            yield f"{option.call.cell} cannot take {values}, with which it is {outcome}"
