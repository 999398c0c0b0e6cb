"""The tables that the paper and the manual share. Those of the H100 are in `gpu_tables`."""

import re
from dataclasses import replace

from analysis.formats import UNKNOWN, as_given, between, count, number, percent, times
from analysis.report.answer_tables import compilers_table
from analysis.report.captions import caption, setting
from analysis.report.comparison_text import summary
from analysis.report.phrases import speedup, time_and_bounds, with_range
from analysis.report.printing import Table, table
from analysis.report.setting import describe_compiler
from analysis.stats.comparison import compare_runs
from analysis.stats.records import Attribution, CellResult, Shares
from paper.gpu_tables import gpu_tables
from paper.recorded import FASTEST, Document, Recorded, RecordedRun, paired_speedup, race_leads, race_times_us

_FACTS = {
    "programs": "programs",
    "dma_instructions": "transfers",
    "dma_bursts_under_32_bytes": "short bursts",
    "vector_instructions": "vector instructions",
    "one_element_calls": "one-element calls",
    "ub_padding": "padding in UB",
}


def all_tables(recorded: Recorded) -> dict[str, Table]:
    made = [
        _answer(recorded.compilers[0]),
        _assumptions(recorded),
        _compilers(recorded),
        _facts(recorded),
        _validation(recorded.validation),
        _sources(recorded.validation),
        _fastest(recorded.runs["ascend-fastest"]),
        _ascend_peers(recorded.ascend_peers),
        *gpu_tables(recorded),
    ]
    return {each.name: each for each in made}


def card_table(card: RecordedRun, recorded: Recorded) -> Table:
    """A card's times beside the released compiler's estimate for the same cache policy."""
    measured = card.grid()
    estimate = recorded.runs["ascend" if measured.cache == "warm" else "ascend-cold"]
    (comparison,), _ = compare_runs([r for r in estimate.results if r.compiler == "released"], card.results)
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
        f"Cells in µs. {caption(measured)} {setting(estimate.grid(compiler='released'))}.",
        summary(comparison),
        *(
            text
            for text in comparison.warnings
            if text.startswith(("The devices", "The tiles", "Second run"))
        ),
    ]
    header = ["", "measured", "95% CI", "estimated", "est. ÷ meas."]
    return table("card", "A card against the estimate", " ".join(about), header, rows)


def cell_us(cell: CellResult) -> str:
    """With only the digits that its range supports."""
    return time_and_bounds(cell)[0]


def _answer(unanchored: Attribution) -> Table:
    rows = [
        [name, with_range(f), percent(f.share), speedup(f.alone), speedup(f.left_out)]
        for name, f in unanchored.answer.factors.items()
    ]
    about = (
        "Anchored estimates for the reconstructed tutorial compiler. The last two columns give each toggle's "
        "speedup when it is added to the original, and what removing it from the rewrite costs."
    )
    header = ["toggle", "factor (90% range)", "share", "alone", "removing"]
    return table("answer", "How the published speedup splits", about, header, rows)


def _assumptions(recorded: Recorded) -> Table:
    def factors(found: Attribution | Shares) -> list[str]:
        return [with_range(factor) for factor in found.factors.values()]

    def row(label: str, found: Attribution) -> list[str]:
        ends = " → ".join(cell_us(found.cell(name)) for name in (found.start, found.end))
        split = factors(found.anchored) if found.anchored else [UNKNOWN] * len(found.factors)
        return [label, *split, ends, with_range(found.total)]

    both = recorded.compilers[0]
    rows = [
        row("both edits (the answer)", both),
        row("only the flat load", recorded.one_edit("flat-load")),
        row("only the subtraction", recorded.one_edit("subtraction")),
        row("both edits, cold cache", recorded.runs["ascend-cold"].grid(compiler="tutorial")),
        [
            "both, cat owns the state's store",
            *factors(both.answer.firmness.variations["plain-store"]),
            "",
            "",
        ],
    ]
    before, after = both.published
    about = (
        "Anchored factors, with one assumption changed in each row, and 90% ranges. The last two columns are "
        f"unanchored, to set beside the published {as_given(before.us)} → {as_given(after.us)} µs and "
        f"{times(both.published_speedup)}. A row that misses those by too much has no split."
    )
    header = ["", *both.factors, "unanchored µs", "total"]
    return table("assumptions", "What the split rests on", about, header, rows)


def _compilers(recorded: Recorded) -> Table:
    made, first = (
        compilers_table([replace(a, anchored=None) for a in recorded.compilers]),
        recorded.compilers[0],
    )
    about = (
        f"Unanchored estimates for {first.device}, workload {first.workload}, {first.cache} cache. The last "
        f"compiler ran under emulation, and the model was not validated with it. {made.caption}"
    )
    return replace(made, title="Factors and times by compiler", caption=about)


def _facts(recorded: Recorded) -> Table:
    def fact(found: Attribution, cell: str, name: str) -> str:
        return (percent if found.fact_units[name] == "share" else count)(found.cell(cell).facts.get(name, 0))

    rows = [
        [words, *(f"{fact(a, a.start, name)} → {fact(a, a.end, name)}" for a in recorded.compilers)]
        for name, words in _FACTS.items()
    ]
    about = (
        "From the original to the rewrite. Counts are for one program, and need no price. A burst is one "
        "contiguous piece of a transfer, and a short one has under 32 bytes."
    )
    return table(
        "facts", "What each compiler emits", about, ["", *map(describe_compiler, recorded.compilers)], rows
    )


def _validation(validation: Document) -> Table:
    def row(label: str, errors: Document, counted: str) -> list[str]:
        sizes = ("median_error", "ninth_decile_error", "worst_error", "lean")
        inside = percent(errors["inside_range"] / errors[counted]) if "inside_range" in errors else ""
        return [label, str(errors[counted]), *(f"{number(errors[name])}×" for name in sizes), inside]

    left_out, first_try, goal = validation["left_out"], validation["first_try"], validation["goal"]
    inside = f"{100 * goal['least_inside']:.0f} to {percent(goal['most_inside'])}"
    rows = [
        row("speedups, source left out", left_out["speedups"], "pairs"),
        ["… goal", "", times(goal["median_speedup_error"]), "", "", "", inside],
        row("times, source left out", left_out["times"], "rows"),
        ["… goal", "", times(goal["median_error"]), "", "", "", inside],
        row("speedups, first try", first_try["speedups"], "pairs"),
        row("times, first try", first_try["times"], "rows"),
        row("speedups, model in use", validation["speedups"]["all"], "pairs"),
        row("level pairs, model in use", validation["speedups"]["level"], "pairs"),
        row("times, model in use", validation["all"], "rows"),
    ]
    about = (
        "Estimates against what others published. An error is the larger figure over the smaller, and the "
        "worst tenth start at the one under 1 in 10. The lean is the median of estimated ÷ published."
    )
    header = ["", "count", "median error", "1 in 10", "worst", "lean", "inside range"]
    return table("validation", "The model's error", about, header, rows)


def _sources(validation: Document) -> Table:
    def figure(errors: Document, name: str) -> str:
        return f"{number(errors[name])}×" if name in errors else UNKNOWN

    rows = [
        [
            source,
            f"{found['times']['rows']} of {validation['by_source'][source]['rows']}",
            figure(found["times"], "median_error"),
            figure(found["times"], "lean"),
            str(found["speedups"]["pairs"]),
            figure(found["speedups"], "median_error"),
        ]
        for source, found in validation["left_out_by_source"].items()
    ]
    header = ["source", "times that count", "median error", "lean", "speedups", "median error"]
    return table("sources", "Each source, left out", "The other times are set aside.", header, rows)


def _fastest(run: RecordedRun) -> Table:
    found = run.grid()
    steps = {
        "the rewrite": "grid",
        "+ by_column": "grid+by_column",
        "+ trans_2d": "grid+by_column+trans_2d",
        "strips for grid": FASTEST,
    }
    rows = []
    for (label, name), previous in zip(steps.items(), [None, *steps.values()], strict=False):
        cell = found.cell(name)
        step = with_range(paired_speedup(run, previous, name)) if previous else ""
        rows.append([label, cell_us(cell), step, count(cell.facts.get("dma_bursts_under_32_bytes", 0))])
    about = (
        "Each row builds on the one above, since trans_2d and strips need by_column. "
        f"{setting(replace(found, held_on=()))}."
    )
    header = ["", "µs", "step (90% range)", "short bursts"]
    return table("fastest", "From the rewrite to our Ascend kernel", about, header, rows)


def _ascend_peers(race: Document) -> Table:
    times_us, leads = race_times_us(race, "token-major"), race_leads(race, "vllm-ascend")
    rows = [
        [
            f"{batch} × {8192 // ranks}",
            *(number(us[name]) for name in ("ours", "vllm-ascend", "copy")),
            with_range(leads[workload]),
        ]
        for (workload, _), us in times_us.items()
        for ranks, batch in [map(int, re.findall(r"-(?:tp|b)(\d+)", workload))]  # of qwen3-next-tp4-b32
        if ranks in (1, 4) and batch in (1, 32, 256)
    ]
    about = f"Estimated µs for {race['device']}, in vLLM's layout, with a {race['cache']} cache."
    header = ["batch × dim", "ours", "vllm-ascend", "copy", "lead (90% range)"]
    return table("ascend_peers", "Our Ascend kernel and vllm-ascend's", about, header, rows)
