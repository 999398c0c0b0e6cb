"""From one grid's times to who bought what."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from math import nan

import numpy as np
import pandas as pd
from scipy import sparse

from analysis.formats import COMPILER_PROGRAM, distinct, listed
from analysis.results import Results
from analysis.stats.anchoring import anchor
from analysis.stats.contrasts import around, steps
from analysis.stats.firmness import assess_firmness
from analysis.stats.noise import explain, judge, measure_noise, noise_warnings
from analysis.stats.records import (
    Attribution,
    Cell,
    Effect,
    Factor,
    Gain,
    Noise,
    PublishedCell,
    Ratio,
    Saving,
    Shares,
    Step,
    Swing,
)
from analysis.stats.shares import cancel_out, ratios, share_out
from analysis.stats.timed_grid import TimedGrid, split_grids
from analysis.stats.toggle_rules import allowed, requirements

MOST_INTERACTIONS_KEPT = 57  # all that six toggles have


def attribute_runs(runs: Sequence[Results]) -> list[Attribution]:
    """Every grid of some runs, each with a label that tells it from the others."""
    return labelled([attribute(grid) for run in runs for grid in split_grids(run)])


def attribute(grid: TimedGrid) -> Attribution:
    blind = _attribute(grid)
    anchored = anchor(grid)
    if anchored is None:
        return blind
    found = _attribute(anchored)
    return replace(blind, anchored=found, warnings=tuple(dict.fromkeys((*blind.warnings, *found.warnings))))


def _attribute(grid: TimedGrid) -> Attribution:
    samples, results = grid.samples, grid.results
    noise = measure_noise(grid)
    shares = share_out(grid, samples, noise.floor)
    effects = _effects(grid, noise)
    best = _best(grid)
    (further,) = ratios(samples, steps([(grid.cube.end, best)], grid.size)) if best is not None else [Ratio()]
    published_us = {mask: time.time_us for mask, time in grid.published.items()}
    warnings = [*results.warnings, *noise_warnings(grid, noise)]
    if results.older_model:
        warnings.insert(0, "These estimates come from an older model, since corrected. Run the study again.")
    if results.partial:
        warnings.insert(0, "This run is partial. Finish it with ablate run --resume.")
    return Attribution(
        workload=grid.workload,
        target=grid.target,
        kind=grid.kind,
        cache=grid.cache,
        device=results.device,
        toggles=tuple(grid.offsets),
        held_on=results.held_on,
        partial=results.partial,
        interval=samples.interval,
        design=samples.design,
        repeats=samples.count,
        start=grid.name(grid.cube.start),
        end=grid.name(grid.cube.end),
        speedup=shares.speedup,
        low=shares.low,
        high=shares.high,
        verdict=judge(shares, samples, noise),
        shares_withheld=shares.shares_withheld,
        factors=_factors(grid, shares, noise),
        gains={name: _gain(grid, name, noise) for name in grid.offsets if name not in grid.independent},
        best="" if best is None else grid.name(best),
        best_over_end=further,
        best_is_better=judge(further, samples, noise) == "faster",
        cells=_cells(grid, best, noise),
        fact_units=dict(zip(grid.facts["name"], grid.facts["unit"], strict=True)),
        effects=effects,
        interaction_variation=_interaction_variation(effects),
        published=_published(grid),
        published_speedup=published_us.get(grid.cube.start, nan) / published_us.get(grid.cube.end, nan),
        noise=noise,
        firmness=assess_firmness(grid, noise),
        warnings=tuple(dict.fromkeys(warnings)),
        kernel=results.kernel,
        workload_fields=results.workload_fields.get(grid.workload, {}),
        claims={name: own[0].claim for name, own in grid.factors.items() if own[0].claim},
        compiler=results.compiler,
        versions={name: line for name, line in results.provenance.items() if name == COMPILER_PROGRAM},
        reconstructed=results.reconstructed,
        older_model=results.older_model,
        timing=results.timing,
        reading=results.reading,
        source=results.provenance.get("file", ""),
        levels=grid.levels,
        steps=_steps(grid, noise),
        next_cells=_next_cells(grid),
    )


def labelled(attributions: Sequence[Attribution]) -> list[Attribution]:
    """Name each grid by what sets it apart from the others."""
    common = set.intersection(*(set(found.toggles) for found in attributions))

    def extras(found: Attribution) -> str:
        own = [name for name in found.toggles if name not in common]
        return f"with {listed(own)}" if own else listed(found.toggles) + " only"

    def compiler(found: Attribution) -> str:
        return "older model" if found.older_model else found.compiler

    facets = [
        (a.workload, a.target, a.cache, compiler(a), a.timing, a.source, a.kind, a.device, extras(a))
        for a in attributions
    ]

    def told_apart(indices: list[int]) -> int:
        return len({tuple(facet[i] for i in indices) for facet in facets})

    # The setting is named wherever it varies; the rest only where that leaves a tie.
    kept = [index for index in range(5) if len({facet[index] for facet in facets}) > 1]
    for index in range(5, 9):
        if told_apart([*kept, index]) > told_apart(kept):
            kept.append(index)
    names = [
        ", ".join(filter(None, (facet[i] for i in kept))) or a.workload or a.source
        for a, facet in zip(attributions, facets, strict=True)
    ]
    return [
        replace(a, label=name, anchored=a.anchored and replace(a.anchored, label=name))
        for a, name in zip(attributions, distinct(names, " #{}"), strict=True)
    ]


def _edges(grid: TimedGrid, toggle: str, masks: Iterable[int]) -> pd.Series:
    """The speedup of turning a toggle on, by each timed cell among `masks` in which that can be done."""
    (factor,) = grid.moved(grid.offsets[toggle])
    off = np.array([mask for mask in masks if factor not in grid.moved(mask)], dtype=int)
    medians_us = grid.samples.medians_us
    return pd.Series(medians_us[off] / medians_us[off + grid.offsets[toggle]], index=off).dropna()


def _cells(grid: TimedGrid, best: int | None, noise: Noise) -> tuple[Cell, ...]:
    samples, masks = grid.samples, grid.rungs or grid.masks
    _, lows, highs = np.exp(samples.contrast(sparse.identity(grid.size, format="csr"))).T
    times_us = around(samples.medians_us, lows, highs)
    speedups = ratios(samples, steps([(0, mask) for mask in masks], grid.size))
    to_best = ratios(samples, steps([(mask, best or 0) for mask in masks], grid.size))
    facts: dict[int, dict[str, float]] = {mask: {} for mask in grid.masks}
    for mask, name, value in grid.facts[["mask", "name", "value"]].itertuples(index=False):
        facts[mask][name] = value
    cells = []
    for mask, speedup, further in zip(masks, speedups, to_best, strict=True):
        us, low, high = times_us[mask].tolist()
        status, reason = grid.failed.get(mask, ("ok" if us > 0 else "missing", ""))
        on, levels = (*grid.results.held_on, *grid.on(mask)), grid.levels_at(mask)
        near_best = us > 0 and judge(further, samples, noise) != "faster"
        cells.append(
            Cell(grid.name(mask), on, status, reason, us, low, high, speedup, facts[mask], levels, near_best)
        )
    return tuple(cells)


def _steps(grid: TimedGrid, noise: Noise) -> tuple[Step, ...]:
    pairs = list(pairwise(grid.rungs))
    return tuple(
        Step(
            **vars(gain),
            name="+".join(grid.on(upper - lower)),
            cell=grid.name(upper),
            verdict=judge(gain, grid.samples, noise),
        )
        for (lower, upper), gain in zip(pairs, ratios(grid.samples, steps(pairs, grid.size)), strict=True)
    )


def _next_cells(grid: TimedGrid) -> tuple[str, ...]:
    """Each toggle alone and left out come first, since they weigh most in a Shapley factor."""

    def depth(mask: int) -> int:
        return min(len(grid.on(mask)), len(grid.factors) - len(grid.on(mask)))

    untimed = (mask for mask in grid.masks if grid.rungs and mask not in grid.rungs)
    return tuple(map(grid.name, sorted(untimed, key=depth)))


def _best(grid: TimedGrid) -> int | None:
    """The fastest cell. A toggle that has no effect gets no place in it by luck."""
    needed = {name for toggle in grid.toggles for name in toggle.requires}
    idle = {name for name, caveat in grid.caveats.items() if caveat.verdict == "no effect"} - needed
    medians_us = grid.samples.medians_us
    candidates = (mask for mask in grid.masks if medians_us[mask] > 0 and idle.isdisjoint(grid.on(mask)))
    return min(candidates, key=lambda mask: medians_us[mask], default=None)


def _swing(grid: TimedGrid, speedups: pd.Series) -> Swing:
    if speedups.empty:
        return Swing()
    least, most = float(speedups.min()), float(speedups.max())
    return Swing(least, grid.name(speedups.idxmin()), most, grid.name(speedups.idxmax()), most / least)


def _factors(grid: TimedGrid, shares: Shares, noise: Noise) -> dict[str, Factor]:
    samples, cube = grid.samples, grid.cube
    saved_us = samples.contrast(cube.shapley(), log=False)
    shared = not shares.shares_withheld
    whole_us = saved_us[:, 0].sum() if shared and not cancel_out(saved_us[:, 0]) else nan
    lacking = [grid.name(mask) for mask in cube.corners if np.isnan(samples.medians_us[mask])]
    why_unknown = f"There is no time for {listed(lacking, 4)}." * bool(lacking)
    factors = {}
    for name, own in grid.factors.items():
        toggles = [toggle.name for toggle in own if toggle.name in grid.independent]
        if not toggles:
            continue
        level = grid.levels_at(cube.end)[name] if name in grid.levels and grid.samples.count else None
        if name not in grid.sharing:
            factors[name] = replace(_unshared(grid, toggles, shared), level=level)
            continue
        toggle = grid.moved(cube.end)[name]
        offset, share = grid.offsets[toggle], shares.factors[name]
        alone, left_out = ratios(
            samples, steps([(cube.start, cube.start + offset), (cube.end - offset, cube.end)], cube.size)
        )
        us, low, high = saved_us[grid.sharing.index(name)].tolist()
        verdict = judge(share, samples, noise)
        factors[name] = Factor(
            **vars(share),
            verdict=verdict,
            reason=why_unknown or explain(verdict, share, samples, noise),
            saved=Saving(us, low, high, float(us / whole_us)),
            alone=alone,
            left_out=left_out,
            order=_swing(grid, _edges(grid, toggle, cube.corners.tolist())),
            level=level,
        )
    return factors


def _unshared(grid: TimedGrid, toggles: Sequence[str], shared: bool) -> Factor:
    """A factor that is the same at both ends of the cube."""
    share = 0.0 if shared else nan
    if not grid.caveats.keys() >= set(toggles):
        timed = grid.samples.medians_us[grid.cube.start] > 0
        return Factor(1.0, share=share, verdict="kept") if timed else Factor()
    caveat = grid.caveats[toggles[0]]
    if caveat.verdict == "no effect":
        return Factor(1.0, share=share, verdict=caveat.verdict, reason=caveat.reason)
    return Factor(verdict=caveat.verdict, reason=caveat.reason)


def _gain(grid: TimedGrid, name: str, noise: Noise) -> Gain:
    """On top of what it requires and of every sharing toggle that can be on with it."""
    needs = requirements(name, grid.toggles)
    beside = [other for other in grid.on(grid.cube.end) if allowed({name, other, *needs}, grid.toggles)]
    base = grid.mask({*needs, *beside})
    requires = tuple(other for other in grid.offsets if other in needs)
    if caveat := grid.caveats.get(name):
        speedup = 1.0 if caveat.verdict == "no effect" else nan
        return Gain(speedup, nan, nan, caveat.verdict, caveat.reason, requires, grid.name(base))
    pair = (base, base + grid.offsets[name])
    (gain,) = ratios(grid.samples, steps([pair], grid.size))
    verdict = judge(gain, grid.samples, noise)
    lacking = [grid.name(mask) for mask in pair if np.isnan(grid.samples.medians_us[mask])]
    reason = (
        f"There is no time for {listed(lacking)}." if lacking else explain(verdict, gain, grid.samples, noise)
    )
    order = _swing(grid, _edges(grid, name, grid.masks))
    return Gain(gain.speedup, gain.low, gain.high, verdict, reason, requires, grid.name(base), order)


def _effects(grid: TimedGrid, noise: Noise) -> tuple[Effect, ...]:
    """Every main effect, then the interactions that explain most."""
    log_times = np.log(grid.samples.medians_us)
    if not grid.sharing or np.isnan(log_times[grid.cube.corners]).any():
        return ()
    variation = grid.cube.variation(log_times)
    mains = [1 << index for index in range(len(grid.sharing))]
    others = [term for term in np.argsort(-variation, kind="stable").tolist() if term.bit_count() > 1]
    terms = mains + others[:MOST_INTERACTIONS_KEPT]
    found: list[Ratio] = ratios(grid.samples, grid.cube.effects(terms))
    verdicts = [judge(effect, grid.samples, noise) for effect in found]
    if set(verdicts) <= {"unresolved", "no change"}:
        variation = variation * nan  # shares of nothing but noise
    return tuple(
        Effect(
            **vars(effect),
            toggles=tuple(name for name, bit in zip(grid.sharing, mains, strict=True) if term & bit),
            variation=float(variation[term]),
            verdict=verdict,
        )
        for term, effect, verdict in zip(terms, found, verdicts, strict=True)
    )


def _interaction_variation(effects: tuple[Effect, ...]) -> float:
    mains = [effect.variation for effect in effects if len(effect.toggles) == 1]
    return float(np.clip(1 - sum(mains), 0, 1)) if mains else nan


def _published(grid: TimedGrid) -> tuple[PublishedCell, ...]:
    return tuple(
        PublishedCell(
            grid.name(mask),
            (*grid.results.held_on, *grid.on(mask)),
            time.time_us,
            time.device,
            time.source,
            float(grid.samples.medians_us[mask] / time.time_us),
            time.compiler,
        )
        for mask, time in sorted(grid.published.items())
    )
