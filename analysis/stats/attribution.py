"""From one grid's times to an attribution: how much of the speedup is due to each toggle."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import nan

import numpy as np
from scipy import sparse

from analysis.formats import COMPILER_PROGRAM, distinct, listed
from analysis.results import OLDER_MODEL_CAUTION, OLDER_MODELS, PublishedTime, Results, WithGist
from analysis.stats.anchoring import anchor, between_anchors, why_not_anchored
from analysis.stats.causes import with_causes
from analysis.stats.contrasts import around
from analysis.stats.dependence import dependences, smallest_enough
from analysis.stats.factors import gain_on_top, ladder_steps, over_orders
from analysis.stats.grids import split_grids
from analysis.stats.host import allow_effects, gaining, host_grid
from analysis.stats.noise import judge, measure_noise, noise_warnings
from analysis.stats.records import Attribution, CellResult, Effect, Noise, Orders, PublishedCell, Split
from analysis.stats.shares import ratios
from analysis.stats.timed_grid import TimedGrid

# A run folder stores a timing's warning only as text, which `timings_warnings` ends with a count such as
# "(3 of 24 timings)". A measurement shows these warnings as cautions.
_OF_SOME_TIMINGS = re.compile(r"\(\d+ of \d+ timings")
# It needs no gist, as a caption's setting says the same.
_PARTIAL_RUN = WithGist("This run is partial. Finish it with ablate run --resume.", gist="")
MOST_INTERACTIONS_KEPT = 57  # all that six toggles have


def attribute_runs(runs: Sequence[Results], *, anchored: bool = True) -> list[Attribution]:
    """The attribution to show for each grid of these runs, labelled to tell it from the others."""
    grids = [grid for run in runs for grid in split_grids(run)]
    return labelled([(attribute(grid) if anchored else _attribute(grid)).leading for grid in grids])


def attribute(grid: TimedGrid) -> Attribution:
    """The grid's attribution. If it has anchors that can be used, `anchored` holds a second one."""
    own = _attribute(grid)
    if not grid.anchors:
        return own
    if cause := why_not_anchored(grid):
        caution = f"There is no anchored split, as {cause}. Every speedup here is the model's alone."
        return replace(own, not_anchored=cause, cautions=(WithGist(caution, cause.gist), *own.cautions))
    narrowed = between_anchors(grid)
    unanchored = own if narrowed is grid else _attribute(narrowed)
    found = replace(_attribute(anchor(narrowed)), anchors=own.anchors, unanchored=unanchored)
    found = with_causes(found, own.cells)  # reasons come from the unanchored estimate
    doubts = [each for each in found.warnings if each not in own.warnings]
    return replace(own, anchored=found, warnings=(*own.warnings, *doubts), cautions=(*own.cautions, *doubts))


def _attribute(grid: TimedGrid) -> Attribution:
    on_host = host_grid(grid)
    if host := _host_split(on_host) if on_host else None:
        # A toggle that may gain on the host must not be said to have "no effect".
        grid = allow_effects(grid, gaining(host))
    samples, results = grid.samples, grid.results
    noise = measure_noise(grid)
    every_order = over_orders(grid, grid.cube, noise)
    effects = _effects(grid, noise)
    enough = smallest_enough(grid, on_host)
    published_us = {mask: time.time_us for mask, time in grid.published.items()}
    disturbances = filter(_OF_SOME_TIMINGS.search, results.warnings if grid.kind == "measured" else ())
    doubts = [*disturbances, *noise_warnings(grid, noise)]
    if results.model_version in OLDER_MODELS:
        doubts.insert(0, OLDER_MODEL_CAUTION)
    if results.partial:
        doubts.insert(0, _PARTIAL_RUN)
    cells = _cells(grid, noise, on_host)
    found = Attribution(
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
        **every_order.split,
        orders=_timed_orders(grid, every_order, noise),
        gains={name: gain_on_top(grid, name, noise) for name in grid.offsets if name not in grid.independent},
        dependences=dependences(grid, noise, cells),
        best="" if grid.best is None else grid.name(grid.best),
        enough="" if enough is None else grid.name(enough),
        complete=_complete(grid),
        cautions=tuple(dict.fromkeys([*(caution.text for caution in grid.cautions), *doubts])),
        unsure_cells=tuple(map(grid.name, sorted(grid.unsure))),
        diffs=grid.diffs,
        about_diff=results.about_diff,
        cells=cells,
        host=host,
        fact_units=dict(zip(grid.facts["name"], grid.facts["unit"], strict=True)),
        effects=effects,
        interaction_variation=_interaction_variation(effects),
        published=_compared_with_ours(grid, grid.published),
        anchors=_compared_with_ours(grid, grid.anchors),
        published_speedup=published_us.get(grid.cube.start, nan) / published_us.get(grid.cube.end, nan),
        noise=noise,
        warnings=tuple(dict.fromkeys([*doubts, *results.warnings])),
        kernel=results.kernel,
        workload_fields=results.workload_fields.get(grid.workload, {}),
        claims={name: own[0].claim for name, own in grid.factors.items() if own[0].claim},
        compiler=results.compiler,
        versions={name: line for name, line in results.provenance.items() if name == COMPILER_PROGRAM},
        reconstructed=results.reconstructed,
        model_version=results.model_version,
        timing=results.timing,
        reading=results.reading,
        source=results.provenance.get("file", ""),
        levels=grid.levels,
        steps=ladder_steps(grid, noise),
        next_cells=_next_cells(grid),
    )
    return found if grid.kind == "anchored" else with_causes(found)


def _host_split(grid: TimedGrid) -> Split:
    cube = grid.timed_cube if grid.shows_timed_orders else grid.cube
    return Split(**over_orders(grid, cube, measure_noise(grid)).split)


def _timed_orders(grid: TimedGrid, every_order: Orders, noise: Noise) -> Orders:
    """The factors over only those orders of adding the toggles in which every cell has a time."""
    cube = grid.timed_cube
    if not cube.count:
        lacking = tuple(grid.name(mask) for mask in cube.corners.tolist() if mask in cube.holes)
        return replace(every_order, count=0, lacking=lacking)
    if cube.end == grid.cube.end and grid.is_whole(cube):
        return every_order
    return replace(over_orders(grid, cube, noise), leads=grid.shows_timed_orders)


def _complete(grid: TimedGrid) -> bool:
    """Whether no cell failed or is missing. A ladder, a diff or a leave-one-out table may skip cells."""
    absent = grid.untimed.intersection(grid.rungs or grid.masks).difference(grid.failed)
    cube = grid.cube
    all_but_one = {cube.end, *(cube.end - offset for offset in cube.offsets)}
    leaves_one_out = len(cube.offsets) > 2 and {*grid.masks} - absent - {cube.start} == all_but_one
    excused = not absent or bool(grid.diffs) or leaves_one_out
    return excused and grid.best is not None and not grid.results.has_faults


def labelled(attributions: Sequence[Attribution]) -> list[Attribution]:
    """Name each grid by what sets it apart from the others."""
    common = set.intersection(*(set(found.toggles) for found in attributions))

    def own_toggles(found: Attribution) -> str:
        own = [name for name in found.toggles if name not in common]
        return f"with {listed(own)}" if own else listed(found.toggles) + " only"

    def told_apart(keys: Sequence[str]) -> int:
        return len({tuple(about[key] for key in keys) for about in descriptions})

    descriptions = [
        {
            **vars(found),
            "model": "older model" if found.is_outdated else "",
            "own_toggles": own_toggles(found),
        }
        for found in attributions
    ]
    # The setting is named wherever it varies; the rest only where that leaves a tie.
    setting = ("workload", "target", "cache", "compiler", "model", "timing")
    named = [key for key in setting if told_apart([key]) > 1]
    for key in ("source", "kind", "device", "own_toggles"):
        if told_apart([*named, key]) > told_apart(named):
            named.append(key)
    names = [
        ", ".join(about[key] for key in named if about[key]) or found.workload or found.source
        for found, about in zip(attributions, descriptions, strict=True)
    ]
    return [
        replace(a, label=name, anchored=a.anchored and replace(a.anchored, label=name))
        for a, name in zip(attributions, distinct(names, " #{}"), strict=True)
    ]


def _cells(grid: TimedGrid, noise: Noise, on_host: TimedGrid | None) -> tuple[CellResult, ...]:
    samples, masks = grid.samples, grid.rungs or grid.masks
    _, lows, highs = np.exp(samples.contrast(sparse.identity(grid.size, format="csr"))).T
    times_us = around(samples.medians_us, lows, highs)
    speedups = grid.speedups(*((0, mask) for mask in masks))
    to_best = grid.speedups(*((mask, grid.best or 0) for mask in masks))
    facts: dict[int, dict[str, float]] = {mask: {} for mask in grid.masks}
    for mask, name, value in grid.facts[["mask", "name", "value"]].itertuples(index=False):
        facts[mask][name] = value
    cells = []
    for mask, speedup, further in zip(masks, speedups, to_best, strict=True):
        us, low, high = times_us[mask].tolist()
        status, reason = grid.failed.get(mask, ("ok" if us > 0 else "missing", ""))
        on, levels = (*grid.results.held_on, *grid.on(mask)), grid.levels_at(mask)
        near_best = us > 0 and judge(further, samples, noise) != "faster"
        key = (grid.workload, grid.name(mask))
        kernels, tuned = grid.results.kernels.get(key, ()), grid.results.tuned.get(key, {})
        timed = (us, low, high, speedup, facts[mask], levels, near_best, kernels, tuned)
        host_us = float(on_host.samples.medians_us[mask]) if on_host else nan
        costs = (facts[mask].get(name, nan) for name in ("peak_bytes", "error"))
        cells.append(CellResult(grid.name(mask), on, status, reason, *timed, host_us, *costs))
    return tuple(cells)


def _next_cells(grid: TimedGrid) -> tuple[str, ...]:
    """The cells that a ladder lacks. Those nearest an end come first: they weigh most in a Shapley factor."""

    def depth(mask: int) -> int:
        return min(len(grid.on(mask)), len(grid.factors) - len(grid.on(mask)))

    untimed = (mask for mask in grid.masks if grid.rungs and mask not in grid.rungs)
    return tuple(map(grid.name, sorted(untimed, key=depth)))


def _effects(grid: TimedGrid, noise: Noise) -> tuple[Effect, ...]:
    """Every main effect, then the interactions that explain most."""
    log_times = np.log(grid.samples.medians_us)
    if not grid.cube.names or not grid.is_whole(grid.cube):
        return ()
    variation = grid.cube.variation(log_times)
    mains = [1 << index for index in range(len(grid.cube.names))]
    others = [term for term in np.argsort(-variation, kind="stable").tolist() if term.bit_count() > 1]
    terms = mains + others[:MOST_INTERACTIONS_KEPT]
    found = ratios(grid.samples, grid.cube.effects(terms))
    verdicts = [judge(effect, grid.samples, noise) for effect in found]
    if set(verdicts) <= {"unresolved", "no change"}:
        variation = variation * nan  # all the variation is noise, so its shares mean nothing
    return tuple(
        Effect(
            **vars(effect),
            toggles=tuple(name for name, bit in zip(grid.cube.names, mains, strict=True) if term & bit),
            variation=float(variation[term]),
            verdict=verdict,
        )
        for term, effect, verdict in zip(terms, found, verdicts, strict=True)
    )


def _interaction_variation(effects: tuple[Effect, ...]) -> float:
    """The share of the variation in log time that the main effects leave unexplained."""
    mains = [effect.variation for effect in effects if len(effect.toggles) == 1]
    return float(np.clip(1 - sum(mains), 0, 1)) if mains else nan


def _compared_with_ours(grid: TimedGrid, times: Mapping[int, PublishedTime]) -> tuple[PublishedCell, ...]:
    """Each published or anchor time, with the ratio of our time for that cell to it."""
    return tuple(
        PublishedCell(
            grid.name(mask),
            (*grid.results.held_on, *grid.on(mask)),
            time.time_us,
            time.device,
            time.source,
            float(grid.samples.medians_us[mask] / time.time_us),
            time.compiler,
            time.kind,
        )
        for mask, time in sorted(times.items())
    )
