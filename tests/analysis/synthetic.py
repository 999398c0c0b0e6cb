"""Made-up runs whose true attribution is known."""

from dataclasses import replace
from itertools import compress, product
from math import prod

import numpy as np
import pandas as pd

from analysis.results import PublishedTime, Results, ToggleInfo, VariationInfo
from analysis.stats.attribution import attribute
from analysis.stats.grids import split_grids
from analysis.stats.toggle_rules import allowed

CHINESE = ("拼接与切片", "三十二字节对齐", "分核", "双缓冲", "权重预先转置", "按令牌排布的状态")
LONG = tuple(
    f"{word}_the_whole_state_tile_before_the_first_load"
    for word in ("join", "pad", "cap", "fuse", "pin", "hoist")
)


def independent(factors, base_us=1000.0):
    """A time for each cell, in which every toggle always gives its factor."""
    return lambda on: base_us / prod(factors[name] for name in on)


def tangled(names, seed=0, base_us=1000.0, strength=1.0):
    """Times with main effects and interactions."""
    rng = np.random.default_rng(seed)
    main = dict(zip(names, rng.uniform(0.2, 1.6, len(names)) * strength, strict=True))
    pair = {key: rng.normal(0, 0.15) * strength for key in product(names, names)}
    return lambda on: (
        base_us * np.exp(-sum(main[a] for a in on) - sum(pair[a, b] for a in on for b in on if a < b))
    )


def _infos(toggles):
    return tuple(ToggleInfo(toggle) if isinstance(toggle, str) else toggle for toggle in toggles)


def cells_of(toggles):
    infos = _infos(toggles)
    for flags in product((0, 1), repeat=len(infos)):
        on = [info.name for info, flag in zip(infos, flags, strict=True) if flag]
        if allowed(on, infos):
            yield on, {info.name: flag for info, flag in zip(infos, flags, strict=True)}


def exact(toggles, time_us, **fields):
    rows = [{**flags, "time_us": time_us(on)} for on, flags in cells_of(toggles)]
    return Results(pd.DataFrame(rows), _infos(toggles), **fields)


def measured(toggles, time_us, *, blocks=10, noise=0.005, drift=0.0, seed=0, workload="small", **fields):
    rng = np.random.default_rng(seed)
    cells = [(flags, "cell", time_us(on)) for on, flags in cells_of(toggles)]
    cells += [(flags, "control", us) for flags, _, us in (cells[0], cells[-1])]
    rows = [
        {**flags, "role": role, "block": block, "time_us": us * np.exp(rng.normal(0, noise) + drift * block)}
        for block in range(blocks)
        for flags, role, us in cells
    ]
    about = {"workload": workload, "target": "cuda", "kind": "measured", "cache": "cold", "status": "ok"}
    return Results(pd.DataFrame(rows).assign(**about), _infos(toggles), device="Test GPU 80GB", **fields)


def estimated(toggles, time_us, *, draws=200, workload="note", published_us=(1100.0, 14.0)):
    """The constant `store_ns` scales the cells in which the first toggle is off; `clock` scales all."""
    rng = np.random.default_rng(1)
    infos = _infos(toggles)
    first, last = infos[0].name, infos[-1].name
    constants = pd.DataFrame(
        {"draw": range(draws), "store_ns": rng.uniform(0.5, 2, draws), "clock": rng.uniform(0.9, 1.1, draws)}
    )
    frames, facts, sources = [], [], {}
    for on, flags in cells_of(toggles):
        name, us = "+".join(on) or "baseline", time_us(on)
        times = us * constants["clock"] * (1 if first in on else constants["store_ns"])
        rows = pd.DataFrame(
            {**flags, "cell": name, "role": "cell", "draw": constants["draw"], "time_us": times}
        )
        frames += [rows, rows.assign(role="variation:narrow", time_us=times * 1.25)] if last in on else [rows]
        sources[workload, name] = f"def kernel(x_ptr):\n    return x_ptr < 1  # {name}\n"
        numbers = [
            ("tile", 128, "elements"),
            ("programs", 512, "count"),
            ("unmeasured_share", 0.1 if first in on else 0.8, "fraction"),
            ("pipe.scalar", us * (0.1 if first in on else 0.9), "us"),
            ("pipe.vector", us * 0.3, "us"),
            ("pipe.load", us**0.5, "us"),
            ("scenario.cheap store", us * (1 if first in on else 0.5), "us"),
            ("scenario.dear store", us * (1 if first in on else 2), "us"),
        ]
        facts += [(workload, name, "cell", "estimated", *number) for number in numbers]
    about = {"workload": workload, "target": "ascend-model", "kind": "estimated", "cache": "warm"}
    ends = (frozenset(), frozenset(info.name for info in infos))
    return Results(
        pd.concat(frames).assign(**about),
        infos,
        facts=pd.DataFrame(facts, columns=["workload", "cell", "role", "kind", "name", "value", "unit"]),
        draws=constants,
        variations=(VariationInfo("narrow", last, "fewer programs", "a wider tile"),),
        published=tuple(
            PublishedTime(workload, on, us, "Card X", "a tutorial")
            for on, us in zip(ends, published_us, strict=True)
        ),
        sources=sources,
        device="Test NPU",
        method="Priced from a trace.",
        provenance={"seed": "1"},
    )


def attributed(results):
    (grid,) = split_grids(results)
    return attribute(grid)


def failing(results, query, status="wrong"):
    rows = results.timings.reset_index(drop=True).assign(status="ok", reason="")
    rows.loc[rows.eval(query), ["status", "reason", "time_us"]] = [status, "3 elements differ.", np.nan]
    return replace(results, timings=rows)


def only(results, cells):
    """With no rows for any other cell. Toggles are letters here, and a cell is spelled as "ab"."""
    names = [toggle.name for toggle in results.toggles]
    spelled = ["".join(compress(names, flags)) for flags in results.timings[names].to_numpy()]
    return replace(results, timings=results.timings[[cell in cells for cell in spelled]])


def workloads(toggles, count):
    runs = [measured(toggles, tangled(toggles, n, strength=0.2), workload=f"batch-{n}") for n in range(count)]
    return replace(runs[0], timings=pd.concat([run.timings for run in runs]))


def levels(factor, first, *others):
    names = [f"{factor}={level}" for level in others]
    return [
        ToggleInfo(name, excludes=tuple(set(names) - {name}), factor=factor, level=level, first_level=first)
        for name, level in zip(names, others, strict=True)
    ]


def ladder(**times_us):
    """The first time is the baseline's, and each further one adds the toggle that it is named for."""
    names = list(times_us)[1:]
    rows = [
        {**{name: int(place < rung) for place, name in enumerate(names)}, "time_us": us}
        for rung, us in enumerate(times_us.values())
    ]
    return Results(pd.DataFrame(rows), _infos(names), ladder=True)


def for_compiler(results, compiler="then", **fields):
    """An estimate whose published times were measured with the compiler `then`."""
    published = tuple(replace(time, compiler="then") for time in results.published)
    return replace(results, compiler=compiler, published=published, **fields)
