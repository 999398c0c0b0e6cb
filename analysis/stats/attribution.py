"""From one grid's times to who bought what."""

from collections.abc import Sequence
from dataclasses import replace
from math import nan

import numpy as np
import pandas as pd
from scipy import sparse

from analysis.formats import distinct, listed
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
    Swing,
)
from analysis.stats.shares import cancel_out, ratios, share_out
from analysis.stats.timed_grid import TimedGrid, allowed, failures, requirements

MOST_INTERACTIONS_KEPT = 57  # all that six toggles have


def attribute(grid: TimedGrid) -> Attribution:
    samples, results = grid.samples, grid.results
    noise = measure_noise(grid)
    shares = share_out(grid, samples, noise.floor)
    cells = _cells(grid)
    effects = _effects(grid, noise)
    best = _best(grid)
    (further,) = ratios(samples, steps([(grid.cube.end, best)], grid.size)) if best is not None else [Ratio()]
    published_us = {mask: time.time_us for mask, time in grid.published.items()}
    warnings = [*results.warnings, *noise_warnings(samples, noise)]
    if results.partial:
        warnings.insert(0, "This run is partial. Finish it with ablate run --resume.")
    return Attribution(
        workload=grid.workload,
        target=grid.target,
        kind=grid.kind,
        cache=grid.cache,
        device=results.device,
        toggles=tuple(grid.bits),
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
        gains={name: _gain(grid, name, noise) for name in grid.bits if name not in grid.independent},
        best="" if best is None else grid.name(best),
        best_over_end=further,
        best_is_better=judge(further, samples, noise) == "faster",
        cells=cells,
        fact_units=dict(zip(grid.facts["name"], grid.facts["unit"], strict=True)),
        effects=effects,
        interaction_variation=_interaction_variation(effects),
        published=_published(grid),
        published_speedup=published_us.get(grid.cube.start, nan) / published_us.get(grid.cube.end, nan),
        noise=noise,
        firmness=assess_firmness(grid),
        warnings=tuple(dict.fromkeys(warnings)),
        kernel=results.kernel,
        workload_fields=results.workload_fields.get(grid.workload, {}),
        claims={toggle.name: toggle.claim for toggle in grid.toggles if toggle.claim},
        compiler=results.compiler,
        reconstructed=results.reconstructed,
        older_model=results.older_model,
        timing=results.timing,
        reading=results.reading,
    )


def labelled(attributions: Sequence[Attribution]) -> list[Attribution]:
    """Name each grid by what sets it apart from the others."""
    common = set.intersection(*(set(found.toggles) for found in attributions))

    def extras(found: Attribution) -> str:
        own = [name for name in found.toggles if name not in common]
        return f"with {listed(own)}" if own else listed(found.toggles) + " only"

    facets = [(a.workload, a.target, a.cache, a.kind, a.device, extras(a)) for a in attributions]

    def told_apart(indices: list[int]) -> int:
        return len({tuple(facet[i] for i in indices) for facet in facets})

    # Workload, target and cache are named wherever they vary; the rest only where those leave a tie.
    kept = [index for index in range(3) if told_apart([index]) > 1]
    for index in range(3, 6):
        if told_apart([*kept, index]) > told_apart(kept):
            kept.append(index)
    names = [", ".join(filter(None, (facet[i] for i in kept))) or facet[0] for facet in facets]
    return [replace(a, label=name) for a, name in zip(attributions, distinct(names, " #{}"), strict=True)]


def edges(grid: TimedGrid, toggle: str) -> pd.Series:
    """The speedup of turning a toggle on, by the mask of each timed cell in which that can be done."""
    bit, medians_us = grid.bits[toggle], grid.samples.medians_us
    masks = np.array([mask for mask in grid.masks if not mask & bit], dtype=int)
    return pd.Series(medians_us[masks] / medians_us[masks | bit], index=masks).dropna()


def _cells(grid: TimedGrid) -> tuple[Cell, ...]:
    _, lows, highs = np.exp(grid.samples.contrast(sparse.identity(grid.size, format="csr"))).T
    times_us = around(grid.samples.medians_us, lows, highs)
    speedups = ratios(grid.samples, steps([(0, mask) for mask in grid.masks], grid.size))
    failed = failures(grid.rows[grid.rows["role"] == "cell"])
    facts: dict[int, dict[str, float]] = {mask: {} for mask in grid.masks}
    for mask, name, value in grid.facts[["mask", "name", "value"]].itertuples(index=False):
        facts[mask][name] = value
    cells = []
    for mask, speedup in zip(grid.masks, speedups, strict=True):
        us, low, high = times_us[mask].tolist()
        status, reason = failed.get(mask, ("ok" if us > 0 else "missing", ""))
        on = (*grid.results.held_on, *grid.on(mask))
        cells.append(Cell(grid.name(mask), on, status, reason, us, low, high, speedup, facts[mask]))
    return tuple(cells)


def _best(grid: TimedGrid) -> int | None:
    """The fastest cell. A toggle that has no effect gets no place in it by luck."""
    needed = {name for toggle in grid.toggles for name in toggle.requires}
    idle = {name for name, caveat in grid.caveats.items() if caveat.verdict == "no effect"} - needed
    medians_us = grid.samples.medians_us
    candidates = (mask for mask in grid.masks if medians_us[mask] > 0 and not mask & grid.mask(idle))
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
    factors = {}
    for name in grid.independent:
        if caveat := grid.caveats.get(name):
            speedup, part = (1.0, 0.0 if shared else nan) if caveat.verdict == "no effect" else (nan, nan)
            factors[name] = Factor(speedup, share=part, verdict=caveat.verdict, reason=caveat.reason)
            continue
        bit, share = grid.bits[name], shares.factors[name]
        alone, left_out = ratios(
            samples, steps([(cube.start, cube.start | bit), (cube.end ^ bit, cube.end)], cube.size)
        )
        us, low, high = saved_us[grid.sharing.index(name)].tolist()
        verdict = judge(share, samples, noise)
        speedups = edges(grid, name)
        factors[name] = Factor(
            **vars(share),
            verdict=verdict,
            reason=f"There is no time for {listed(lacking, 4)}."
            if lacking
            else explain(verdict, share, samples, noise),
            saved=Saving(us, low, high, float(us / whole_us)),
            alone=alone,
            left_out=left_out,
            order=_swing(grid, speedups[speedups.index.isin(cube.corners)]),
        )
    return factors


def _gain(grid: TimedGrid, name: str, noise: Noise) -> Gain:
    """On top of what it requires and of every sharing toggle that can be on with it."""
    needs = requirements(name, grid.toggles)
    beside = [other for other in grid.on(grid.cube.end) if allowed({name, other, *needs}, grid.toggles)]
    base = grid.mask({*needs, *beside})
    requires = tuple(other for other in grid.bits if other in needs)
    if caveat := grid.caveats.get(name):
        speedup = 1.0 if caveat.verdict == "no effect" else nan
        return Gain(speedup, nan, nan, caveat.verdict, caveat.reason, requires, grid.name(base))
    pair = (base, base | grid.bits[name])
    (gain,) = ratios(grid.samples, steps([pair], grid.size))
    verdict = judge(gain, grid.samples, noise)
    lacking = [grid.name(mask) for mask in pair if np.isnan(grid.samples.medians_us[mask])]
    reason = (
        f"There is no time for {listed(lacking)}." if lacking else explain(verdict, gain, grid.samples, noise)
    )
    order = _swing(grid, edges(grid, name))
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
        )
        for mask, time in sorted(grid.published.items())
    )
