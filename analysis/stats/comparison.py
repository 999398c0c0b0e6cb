"""Two runs side by side: what changed, or how far an estimate is from a measurement."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import exp, hypot, isfinite, log, nan, sqrt
from statistics import median

from analysis.errors import AnalysisError
from analysis.formats import count, listed
from analysis.results import Results
from analysis.stats.attribution import attribute_runs
from analysis.stats.contrasts import t_quantile
from analysis.stats.records import Attribution, CellResult, Factor, Gain, Ratio, caveat

# The chance that a comparison of a run with its repeat finds any change at all.
FALSE_ALARM = 0.01
# Runs differ from each other by more than their blocks do, so smaller differences are never changes.
SMALLEST_MEASURED_CHANGE = 1.02
SMALLEST_ESTIMATED_CHANGE = 1.001
_MAY_DIFFER_IN_A_REPEAT = ("command", "started", "seed", "file")
_PLAINLY_DIFFERENT = 1.15
_SIGMAS_IN_A_SENSITIVITY_RANGE = 3.29
_ERROR_OF_A_MEDIAN = 1.2533  # a median's standard error over a mean's: sqrt(pi / 2)


@dataclass(frozen=True)
class Reading:
    """A cell's time or a toggle's factor in one run, or else why there is none."""

    value: float = nan
    low: float = nan
    high: float = nan
    absent: str = ""


@dataclass(frozen=True)
class ComparedValue:
    """`ratio` is the second over the first; for an estimate's error, the estimate over the other."""

    name: str
    first: Reading
    second: Reading
    ratio: float
    verdict: str


@dataclass(frozen=True)
class RunComparison:
    label: str
    sides: tuple[Attribution, Attribution]
    cells: tuple[ComparedValue, ...]
    factors: tuple[ComparedValue, ...]
    warnings: tuple[str, ...]
    complete: bool
    other_hardware: bool  # an estimate against times from another maker's device
    median_error: float = nan
    worst_error: float = nan

    @property
    def kinds(self) -> list[str]:
        return [side.kind for side in self.sides]

    @property
    def is_an_estimates_error(self) -> bool:
        return self.kinds.count("estimated") == 1 and not self.other_hardware


def compare_runs(
    first: Results | Sequence[Results], second: Results | Sequence[Results]
) -> tuple[list[RunComparison], list[str]]:
    """A comparison for each grid that both runs have, and a warning about those that only one has."""
    first, second = ([run] if isinstance(run, Results) else run for run in (first, second))
    ours, theirs = attribute_runs(first, anchored=False), attribute_runs(second, anchored=False)
    pairs = [(a, b) for a in ours if (b := _partner(a, theirs))]
    if same_compiler := [(a, b) for a, b in pairs if a.compiler == b.compiler != ""]:
        pairs = same_compiler
    if len(ours) == len(theirs) == 1:
        pairs = [(ours[0], theirs[0])]
    if not pairs:
        names = [
            listed(list(dict.fromkeys(a.workload or "(unnamed)" for a in run)), 5) for run in (ours, theirs)
        ]
        raise AnalysisError(
            f"The runs share no workload: the first has {names[0]}, the second {names[1]}. "
            "Run both with the same --workload."
        )
    tests = sum(len(a.cells) + len(a.toggles) + 1 for a, _ in pairs)
    warnings = [
        f"Only the {which} run has {listed(alone, 5)}."
        for index, (which, run) in enumerate((("first", ours), ("second", theirs)))
        if (alone := [found.label for found in run if all(found is not pair[index] for pair in pairs)])
    ]
    comparisons = []
    for a, b in pairs:
        one, other = _run_of(a, first), _run_of(b, second)
        if a.model_version and b.model_version and a.model_version != b.model_version:
            warnings.append(
                f"The models differ: version {a.model_version} against {b.model_version}. A change may be "
                "the model's and not the kernel's. Run the older study again."
            )
        if a.target == b.target:
            warnings += _other_software(one.provenance, other.provenance)
        constants = one.draws.columns.intersection(other.draws.columns)
        same_draws = len(constants) > 1 and one.draws[constants].equals(other.draws[constants])
        comparisons.append(_compare(a, b, tests, same_draws))
    return comparisons, list(dict.fromkeys(warnings))


def _run_of(found: Attribution, runs: Sequence[Results]) -> Results:
    return next((run for run in runs if run.compiler == found.compiler), runs[0])


def _other_software(first: Mapping[str, str], second: Mapping[str, str]) -> list[str]:
    differences = [
        f"{name} ({value} against {second[name]})"
        for name, value in first.items()
        if second.get(name, value) != value and name not in (*_MAY_DIFFER_IN_A_REPEAT, "model")
    ]
    return [f"The runs differ in {listed(differences, 6)}."] if differences else []


def _partner(found: Attribution, others: Sequence[Attribution]) -> Attribution | None:
    """The grid of the same workload in the other run that is most like this one."""

    def likeness(other: Attribution) -> tuple[int, ...]:
        return (
            -len({*found.toggles} ^ {*other.toggles}),
            other.target == found.target,
            other.compiler == found.compiler,
            other.cache == found.cache,
            other.timing == found.timing,
        )

    return max((other for other in others if other.workload == found.workload), key=likeness, default=None)


def _compare(first: Attribution, second: Attribution, tests: int, same_draws: bool) -> RunComparison:
    mixed = (first.kind == "estimated") != (second.kind == "estimated")
    makers = {match[0].lower() for found in (first, second) if (match := re.match("[A-Za-z]+", found.device))}
    other_hardware = mixed and "measured" in (first.kind, second.kind) and len(makers) > 1

    def change(name: str, a: Reading, b: Reading) -> ComparedValue:
        if a.absent or b.absent:
            return ComparedValue(name, a, b, nan, a.absent or b.absent)
        if other_hardware:
            return ComparedValue(name, a, b, b.value / a.value, "other hardware")
        if mixed:
            return ComparedValue(name, a, b, *(_error(a, b) if first.kind == "estimated" else _error(b, a)))
        margin = (
            0.0
            if first.kind == "estimated" and same_draws
            else hypot(_margin(a, first, tests), _margin(b, second, tests))
        )
        return ComparedValue(
            name, a, b, b.value / a.value, _verdict(b.value / a.value, margin, first, second)
        )

    def meaning(cell: CellResult) -> frozenset[str]:
        """A key that matches a cell across the runs. Its name omits first levels, and those may differ."""
        both = first.levels.keys() & second.levels.keys()
        return frozenset((*cell.on, *(f"{factor}={cell.levels[factor]}" for factor in both)))

    def ends(found: Attribution) -> list[frozenset[str]]:
        return [meaning(found.cell(name)) for name in (found.start, found.end)]

    theirs = {meaning(cell): cell for cell in second.cells}
    shared = [(cell, theirs[meaning(cell)]) for cell in first.cells if meaning(cell) in theirs]
    if not shared or {*first.toggles, *first.levels}.isdisjoint(
        {*second.toggles, *second.levels, *second.held_on}
    ):
        raise AnalysisError(
            f"The runs have no toggle or cell in common: the first varies {_varies(first)}, "
            f"the second varies {_varies(second)}. Run both with the same --toggles and --on. "
            "A timings.csv alone may not say which toggles were held on: give its run folder."
        )
    cells = tuple(change(a.name, _time(a), _time(b)) for a, b in shared)
    factors = [
        change(n, _credit(c), _credit(second.credits[n]))
        for n, c in first.credits.items()
        if n in second.credits and not (first.is_ladder and second.is_ladder)
    ]
    steps = {step.cell: step for step in second.steps}
    factors += [
        change(f"+ {step.name}", _speedup(step), _speedup(steps[step.cell]))
        for step in first.steps
        if step.cell in steps and step.name == steps[step.cell].name
    ]
    factors.append(change("(total)", _speedup(first.total), _speedup(second.total)))
    warnings = _differences(first, second, shared)
    if ends(first) != ends(second):
        warnings.append("The runs share the speedup among different toggles, so only their cells compare.")
        factors = list(map(_not_comparable, factors))
    elif (first.orders.leads or second.orders.leads) and first.orders.lacking != second.orders.lacking:
        warnings.append(
            "The runs' factors are over different orders, so only their cells and totals compare."
        )
        factors[:-1] = map(_not_comparable, factors[:-1])
    comparison = RunComparison(
        first.label,
        (first, second),
        cells,
        tuple(factors),
        tuple(warnings),
        complete=first.complete and second.complete,
        other_hardware=other_hardware,
    )
    misses = [abs(log(cell.ratio)) for cell in cells if isfinite(cell.ratio)]
    if comparison.is_an_estimates_error and misses:
        return replace(comparison, median_error=exp(median(misses)), worst_error=exp(max(misses)))
    return comparison


def _not_comparable(change: ComparedValue) -> ComparedValue:
    return replace(change, ratio=nan, verdict=change.first.absent or change.second.absent or "not comparable")


def _varies(found: Attribution) -> str:
    return f"{listed(found.toggles)} with {listed(found.held_on) or 'nothing'} held on"


def _baseline_values(found: Attribution) -> dict[str, str]:
    firsts = {factor: levels[0] for factor, levels in found.levels.items()}
    return {name: str(value) for name, value in {**found.workload_fields, **firsts}.items()}


def _time(cell: CellResult) -> Reading:
    return Reading(cell.us, cell.low, cell.high, "" if cell.status == "ok" else cell.status)


def _speedup(ratio: Ratio) -> Reading:
    return Reading(ratio.speedup, ratio.low, ratio.high, "" if isfinite(ratio.speedup) else "unknown")


def _credit(credit: Factor | Gain) -> Reading:
    return Reading(absent=caveat(credit)) if caveat(credit) else _speedup(credit)


def _error(estimate: Reading, other: Reading) -> tuple[float, str]:
    inside = "inside its range" if estimate.low <= other.value <= estimate.high else "outside its range"
    return estimate.value / other.value, inside if isfinite(estimate.low) else "no range"


def _margin(reading: Reading, found: Attribution, tests: int) -> float:
    """How far, in log units, chance may move a reading, given that the comparison makes `tests` tests."""
    if found.interval == "none":
        return nan
    width, degrees = log(reading.high / reading.low), found.repeats - 1
    if found.interval == "sensitivity":
        error = width / _SIGMAS_IN_A_SENSITIVITY_RANGE / sqrt(found.repeats)
    else:
        error = width / 2 / t_quantile(degrees)
    return float(_ERROR_OF_A_MEDIAN * error * t_quantile(2 * degrees, 1 - FALSE_ALARM / tests))


def _verdict(ratio: float, margin: float, first: Attribution, second: Attribution) -> str:
    smallest = SMALLEST_ESTIMATED_CHANGE if first.kind == "estimated" else SMALLEST_MEASURED_CHANGE
    floor = max(value for value in (smallest, first.noise.floor, second.noise.floor) if isfinite(value))
    size = abs(log(ratio))
    if size <= margin or size <= log(floor):
        # With few blocks the margin can be so wide that "unchanged" would say nothing.
        apart = size > log(max(floor, _PLAINLY_DIFFERENT))
        return "cannot tell" if apart and first.kind != "estimated" else "unchanged"
    return "changed" if isfinite(margin) else "cannot tell"


def _differences(
    first: Attribution, second: Attribution, shared: Sequence[tuple[CellResult, CellResult]]
) -> list[str]:
    names = {
        "kind": "kinds",
        "device": "devices",
        "target": "targets",
        "cache": "cache policies",
        "workload": "workloads",
    }
    # Across targets these always differ, and that is said already.
    if first.target == second.target or (first.compiler and second.compiler):
        names |= {"compiler": "compilers", "timing": "timing methods"}
    warnings = [
        f"The {noun} differ: {a or 'not stated'} against {b or 'not stated'}."
        for field, noun in names.items()
        if (a := getattr(first, field)) != (b := getattr(second, field))
    ]
    ours, theirs = _baseline_values(first), _baseline_values(second)
    unlike = [f"{n} ({v} against {theirs[n]})" for n, v in ours.items() if theirs.get(n, v) != v]
    if unlike and first.workload == second.workload:
        warnings.append(f"The baselines differ in {listed(unlike, 5)}. Cells have the first run's names.")
    tiles = [
        f"{a.name} ({count(a.facts['tile'])} against {count(b.facts['tile'])})"
        for a, b in shared
        if "tile" in a.facts and "tile" in b.facts and a.facts["tile"] != b.facts["tile"]
    ]
    if tiles:
        warnings.append(f"The tiles differ in {listed(tiles, 5)}.")
    for which, found in (("First", first), ("Second", second)):
        warnings += [f"{which} run: {warning}" for warning in (*found.cautions, *found.warnings)]
        warnings += [
            f"{which} run: {name} is not identifiable. {credit.reason}"
            for name, credit in found.credits.items()
            if credit.verdict == "not identifiable"
        ]
    return warnings
