"""The tables that the paper and the manual share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from analysis.formats import as_given, between, number, percent, times
from analysis.report.captions import bounds, caption, setting, with_share
from analysis.report.comparison_text import summary
from analysis.report.tables import facts_table, scenarios_table
from analysis.report.typeset import Table, table
from analysis.stats.comparison import compare_runs
from analysis.stats.records import Attribution
from paper.recorded import LARGE, NOTE, Recorded, Run, draws_faster
from variants.conv1d.family import FAMILY
from variants.workloads import choose_workloads

_FACTS = (
    "tile",
    "programs",
    "ub_bytes",
    "ub_padding",
    "dma_bursts",
    "dma_mean_burst",
    "vector_instructions",
    "vector_fill",
    "one_element_calls",
    "scalar_global_loads",
    "scalar_global_stores",
    "scalar_ub_accesses",
)


def all_tables(recorded: Recorded) -> dict[str, Table]:
    runs = recorded.runs
    made = [
        _estimates(runs["ascend"].note, runs["ascend-cold"].note),
        _assumptions(recorded),
        _facts(runs["ascend"]),
        _validation(recorded.validation),
        _extended(runs["ascend-extended"]),
        _h100(runs["h100"]),
        _h100_extended(runs["h100-extended"]),
        _peers(recorded.peers),
    ]
    return {each.name: each for each in made}


def card_table(card: Run, recorded: Recorded) -> Table:
    """A card's times beside the estimate for the same cache policy."""
    estimate = recorded.runs["ascend" if card.note.cache == "warm" else "ascend-cold"]
    (comparison,), _ = compare_runs(estimate.results, card.results)
    rows = [
        [
            prefix + c.name,
            c.second.absent or shown(c.second.value),
            between(c.second.low, c.second.high),
            shown(c.first.value),
            times(c.ratio),
        ]
        for prefix, changes, shown in (
            ("", comparison.cells, number),
            ("factor: ", comparison.factors, times),
        )
        for c in changes
    ]
    about = [
        f"Cells in µs. {caption(card.note)} {setting(estimate.note)}.",
        summary(comparison),
        *(
            warning
            for warning in comparison.warnings
            if warning.startswith(("The devices", "The tiles", "Second run"))
        ),
    ]
    header = ["", "measured", "95% CI", "estimated", "est. ÷ meas."]
    return table("card", "A card against the estimate", " ".join(about), header, rows)


def _estimates(warm: Attribution, cold: Attribution) -> Table:
    published = {time.cell: as_given(time.us) for time in warm.published}
    rows = [
        [a.name, number(a.us), between(a.low, a.high), number(b.us), published.get(a.name, "")]
        for a, b in zip(warm.cells, cold.cells, strict=True)
    ]
    about = (
        f"In µs, for {warm.device}, workload {warm.workload}. The sensitivity range is the warm estimate's."
    )
    return table("estimates", "Estimated times", about, ["cell", "warm", "range", "cold", "published"], rows)


def _assumptions(recorded: Recorded) -> Table:
    made = scenarios_table(recorded.runs["ascend"].note)
    others = {"cold cache": "ascend-cold", "the library's other build": "ascend-other-library"}
    found = {label: recorded.runs[name].note for label, name in others.items()}
    rows = [(label, times(a.speedup), *map(with_share, a.factors.values())) for label, a in found.items()]
    return replace(made, name="assumptions", rows=(made.rows[0], *rows, *made.rows[1:]))


def _facts(run: Run) -> Table:
    found = run.note
    made = facts_table(replace(found, fact_units={name: found.fact_units[name] for name in _FACTS}))
    about = (
        f"From the compiler's output for {found.device}, workload {found.workload}, traced through the "
        f"library {run.results.provenance['library']}. None needs a constant."
    )
    return replace(made, caption=about)


def _validation(validation: dict[str, Any]) -> Table:
    rows = [
        [
            row["name"] + " †" * row["calibration"],
            as_given(row["published_us"]),
            number(row["us"]),
            f"{row['ratio']:.2f}",
        ]
        for row in sorted(validation["rows"], key=lambda row: row["calibration"])
    ]
    about = (
        "In µs, on a 910B3; the source of the minimum, maximum and divide rows names no chip, and a 910B4 is "
        "assumed. Constants come from the rows marked †, so those are no evidence."
    )
    header = ["kernel", "published", "estimated", "ratio"]
    return table("validation", "Estimates of published kernels", about, header, rows)


def _extended(run: Run) -> Table:
    found = run.note
    cells = [c for c in found.cells if c.name.count("+") == 0 or "double_buffer" not in c.on]
    rows = [
        [
            c.name,
            number(c.us),
            times(c.over_baseline.speedup),
            bounds(c.over_baseline),
            percent(draws_faster(run, c.name)),
        ]
        for c in cells[1:]
    ]
    about = f"Speedups are over the rewrite, and the last column counts draws. {caption(found)}"
    header = ["added", "µs", "speedup", "range", "faster in"]
    return table("extended", "Further toggles on Ascend", about, header, rows)


def _h100(run: Run) -> Table:
    small, large = run.grids[NOTE], run.grids[LARGE]
    rows = [
        [a.name, number(a.us), between(a.low, a.high), number(b.us), between(b.low, b.high)]
        for a, b in zip(small.cells, large.cells, strict=True)
    ]
    rows += [[f"factor of {name}", *_factor_columns(run, name)] for name in small.factors]
    about = f"Cells in µs. {setting(small, workload=False)}, {small.repeats} blocks."
    return table("h100", "The grid on an H100", about, ["", *_size_header(run)], rows)


def _h100_extended(run: Run) -> Table:
    found = run.note
    rows = [
        [toggle + " (on top)" * (toggle in found.gains), *_factor_columns(run, toggle)]
        for toggle in found.credits
    ]
    about = (
        "A toggle that requires another is added on top of the independent ones. A ? marks what is "
        f"unresolved. {setting(found, workload=False)}, {found.repeats} blocks."
    )
    return table(
        "h100_extended", "Further toggles on the H100", about, ["factor of", *_size_header(run)], rows
    )


def _factor_columns(run: Run, toggle: str) -> list[str]:
    credits = [found.credits[toggle] for found in run.grids.values()]
    return [
        text for c in credits for text in (times(c.speedup) + "?" * (c.verdict == "unresolved"), bounds(c))
    ]


def _size_header(run: Run) -> list[str]:
    return [text for workload in run.grids for text in (_size(workload), "95% CI")]


def _size(name: str) -> str:
    (workload,) = choose_workloads(FAMILY, [name]).values()
    return f"{workload.batch} × {workload.dim}"


def peer_times_us(peers: dict[str, Any], name: str) -> Sequence[float]:
    """Smallest size first, and in each size the layouts in turn."""
    return [row["time_us"] for row in peers["rows"] if row["name"] == name]


def _peers(peers: dict[str, Any]) -> Table:
    versions = {row["name"]: row["version"] for row in peers["rows"]}
    rows = [
        [f"{name} {version}".strip(), *map(number, peer_times_us(peers, name))]
        for name, version in versions.items()
    ]
    columns = dict.fromkeys((row["workload"], row["layout"]) for row in peers["rows"])
    header = ["", *(f"{_size(workload)}, {layout}" for workload, layout in columns)]
    about = (
        f"In µs, by batch × dim and layout of the state. Measured on {peers['device']}, "
        f"{peers['cache']} cache; medians of {peers['blocks']} blocks."
    )
    return table("peers", "Our fastest cell and its peers", about, header, rows)
