"""What a measurement's controls and blocks say about its noise, and so which effects it resolves."""

from math import ceil, exp, isfinite, log, nan

import numpy as np

from analysis.formats import percent, plural, times
from analysis.results import WithGist
from analysis.stats.contrasts import Samples, mean_interval, t_quantile
from analysis.stats.records import Control, Noise, Ratio, Verdict
from analysis.stats.timed_grid import TimedGrid

CONTROL_LIMIT = 1.02
DRIFT_LIMIT = 1.02
MOST_BLOCKS_WORTH_RUNNING = 200
_ROUNDING = 1e-9


def measure_noise(grid: TimedGrid) -> Noise:
    """The noise floor, from how each control differs from its cell, and the drift over the blocks."""
    if grid.samples.design != "blocks" or not grid.samples.count:
        return Noise()
    second = grid.samples_of(grid.rows[grid.rows["role"] == "control"])
    controls = []
    if second.count:
        differences = np.log(second.paired_us / grid.samples.paired_us).dropna(axis=1, how="all")
        for mask, column in differences.items():
            values = column.dropna().to_numpy()
            (low,), (high,) = mean_interval(values[None])
            worst = values[np.abs(values).argmax()]
            controls.append(Control(grid.name(mask), exp(values.mean()), exp(low), exp(high), exp(worst)))
    ends = [abs(log(end)) for c in controls for end in (c.ratio, c.low, c.high) if isfinite(end)]
    return Noise(exp(max(ends, default=nan)), tuple(controls), _drift(grid.samples))


def _drift(samples: Samples) -> float:
    """The last block's times over the first's, along a fitted line. NaN unless the trend is clear."""
    if samples.count < 4:
        return nan
    levels = np.log(samples.paired_us / samples.medians_us).mean(axis=1).to_numpy()
    position = np.linspace(-0.5, 0.5, len(levels))
    slope = position @ levels / (position @ position)
    residuals = levels - levels.mean() - slope * position
    error = np.sqrt(residuals @ residuals / (len(levels) - 2) / (position @ position))
    return exp(slope) if abs(slope) > t_quantile(len(levels) - 2, 0.99) * error else nan


def noise_warnings(grid: TimedGrid, noise: Noise) -> list[str]:
    samples, blocks, warnings = grid.samples, grid.timed["repeat"].nunique(), []
    if samples.design == "blocks" and blocks > samples.count:
        warnings.append(
            f"Only {samples.count} of {blocks} blocks hold every cell. The others are left out, since "
            "cells compare fairly only within a block."
        )
    if samples.design == "repeats" and blocks:
        warnings.append(
            "No block holds every cell, so the times count as unpaired repeats, and drift between blocks "
            "can pass for an effect. Time every cell in each block."
        )
    if samples.count == 1 and samples.design != "draws":
        what = "There is a single block" if samples.design == "blocks" else "A cell has a single time"
        text = f"{what}, so there are no confidence intervals. Time every cell several times."
        warnings.append(WithGist(text, "There are no confidence intervals"))
    if abs(log(noise.drift)) > log(DRIFT_LIMIT):
        text = (
            f"The device drifted: times {'rose' if noise.drift > 1 else 'fell'} by "
            f"{percent(abs(noise.drift - 1), 1)} from the first block to the last. Factors compare cells "
            "within a block and suffer less than the times do. Let the device settle and run again."
        )
        warnings.append(WithGist(text, "The device was not quiet"))
    warnings += [
        WithGist(
            f"The two timings of {control.cell} differ by {percent(abs(control.ratio - 1), 1)} on average, "
            f"more than {percent(CONTROL_LIMIT - 1)}. Either the device was busy, or that time depends on "
            "where the buffers lie. Run more --blocks, on an idle device.",
            "Repeated timings disagree",
        )
        for control in noise.controls
        if abs(log(control.ratio)) > log(CONTROL_LIMIT)
    ]
    return warnings


def judge(ratio: Ratio, samples: Samples, noise: Noise) -> Verdict:
    """The verdict on a speedup. It is a gain or a loss only beyond its interval and the noise floor."""
    if not isfinite(ratio.speedup):
        return "unknown"
    size = abs(log(ratio.speedup))
    if size < _ROUNDING and not ratio.high - ratio.low > _ROUNDING and not noise.floor > 1:
        return "no change"
    if ratio.low <= 1 <= ratio.high or size <= log(noise.floor):
        return "either way" if samples.design == "draws" else "unresolved"
    if times(ratio.speedup) == times(1):
        return "no change"
    return "faster" if ratio.speedup > 1 else "slower"


def explain(verdict: Verdict, ratio: Ratio, samples: Samples, noise: Noise) -> str:
    """Why a verdict is no plain gain or loss, and what to run next."""
    if verdict == "either way":
        return "Its range includes 1: whether it helps depends on the model's constants."
    if verdict != "unresolved":
        return ""
    size = abs(log(ratio.speedup))
    why = "Its confidence interval includes 1."
    if size <= log(noise.floor):
        why = f"It is inside the noise of the controls ({percent(noise.floor - 1, 1)})."
    if samples.count < 2:
        return f"{why} Run again with --blocks 10."
    reach = np.fmax(log(ratio.high / ratio.low) / 2, log(noise.floor))
    needed = max(2 * samples.count, ceil(2 * samples.count * (reach / max(size, _ROUNDING)) ** 2))
    if needed > max(MOST_BLOCKS_WORTH_RUNNING, 2 * samples.count):
        return f"{why} More repeats are unlikely to settle it: try a larger workload or a quieter device."
    if samples.design == "repeats":
        return f"{why} About {plural(needed, 'time')} for each cell may settle it."
    return f"{why} A run with --blocks {needed} may settle it."
