"""The tables that the paper and the manual share."""

import re
from dataclasses import replace

from analysis.formats import between, count, number, percent, times
from analysis.report.answer_tables import compilers_table
from analysis.report.captions import bounds, caption, setting
from analysis.report.comparison_text import summary
from analysis.report.printing import Table, table
from analysis.stats.comparison import compare_runs
from analysis.stats.records import Attribution, Shares
from paper.recorded import LARGE, NOTE, Document, Recorded, RecordedRun, race_times_us

GPU_PEERS = ("vllm", "fla-core", "causal-conv1d")
_FACTS = {
    "programs": "programs",
    "dma_instructions": "transfers",
    "dma_bursts_under_32_bytes": "short bursts",
    "vector_instructions": "vector instructions",
    "one_element_calls": "one-element calls",
    "ub_padding": "padding in UB",
}


def all_tables(recorded: Recorded) -> dict[str, Table]:
    runs = recorded.runs
    made = [
        _answer(runs["ascend"].grid(compiler="tutorial")),
        _compilers(recorded),
        _assumptions(recorded),
        _facts(recorded),
        _validation(recorded.validation),
        _ascend_peers(recorded.ascend_peers),
        _h100(runs["h100"]),
        _h100_extended(runs["h100-extended"]),
        _peers(recorded),
        _sizes(recorded),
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


def _answer(blind: Attribution) -> Table:
    rows = [
        [
            name,
            times(f.speedup),
            bounds(f),
            percent(f.share),
            times(f.alone.speedup),
            times(f.left_out.speedup),
        ]
        for name, f in blind.answer.factors.items()
    ]
    about = (
        "Anchored estimates for the reconstructed tutorial compiler. The last two columns give each toggle's "
        "speedup when it is added to the original, and what removing it from the rewrite costs."
    )
    header = ["toggle", "factor", "90% range", "share", "alone", "removing"]
    return table("answer", "How the published speedup splits", about, header, rows)


def _compilers(recorded: Recorded) -> Table:
    made, first = compilers_table(recorded.compilers), recorded.compilers[0]
    about = (
        f"Estimated for {first.device}, workload {first.workload}, {first.cache} cache. The tutorial "
        f"compiler is reconstructed; the last one ran under emulation. {made.caption}"
    )
    return replace(made, title="Factors and times by compiler", caption=about)


def _assumptions(recorded: Recorded) -> Table:
    def row(label: str, found: Attribution | Shares) -> list[str]:
        return [label, *(times(factor.speedup) for factor in found.factors.values())]

    rows = []
    for compiler in ("tutorial", "released"):
        warm, cold = (
            recorded.runs[name].grid(compiler=compiler).answer for name in ("ascend", "ascend-cold")
        )
        rows += [
            row(f"{compiler}, {'anchored' if warm.kind == 'anchored' else 'blind'}", warm),
            row("… cat owns the state's store", warm.firmness.variations["plain-store"]),
            row("… cold cache", cold),
            *(row(f"… {label}", shares) for label, shares in warm.firmness.scenarios.items()),
        ]
    about = "Estimated factors, with one assumption changed in each row."
    return table("assumptions", "How firm the factors are", about, ["", *warm.factors], rows)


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
        "facts", "What each compiler emits", about, ["", *(a.compiler for a in recorded.compilers)], rows
    )


def _validation(validation: Document) -> Table:
    def row(label: str, errors: Document) -> list[str]:
        rows = errors["rows"]
        shares = (percent(errors[name] / rows) for name in ("within_worst", "inside_left_out"))
        ranked = percent(errors["ranked_rightly"] / errors["pairs"]) if errors["pairs"] else ""
        return [label, str(rows), times(errors["median_error"]), *shares, ranked]

    rows = [row("all", validation["all"]), row("supplied no constant", validation["validation"])]
    rows.append(["goal", "", "1.20×", "90%", "80 to 95%", "90%"])
    about = (
        "Estimates against times that others published. A row's range is judged with its kernel left out of "
        "the fit. Pairs are configurations of one kernel whose published times differ by a tenth or more."
    )
    header = ["rows", "count", "median error", "within 2×", "inside range", "pairs in order"]
    return table("validation", "The model's error", about, header, rows)


def _ascend_peers(race: Document) -> Table:
    own_layout = race_times_us(race, "channel-major")
    rows = [
        [
            f"{batch} × {8192 // ranks}",
            number(own_layout[workload, "channel-major"]["ours"]),
            *(number(us[name]) for name in ("ours", "vllm-ascend", "copy")),
            times(us["vllm-ascend"] / us["ours"]),
        ]
        for (workload, _), us in race_times_us(race, "token-major").items()
        for ranks, batch in [map(int, re.findall(r"-(?:tp|b)(\d+)", workload))]
        if ranks in (1, 4) and batch in (1, 8, 32, 256)
    ]
    about = (
        f"Estimated µs for {race['device']}, {race['compiler']} compiler, {race['cache']} cache. The first "
        "column of times has the tutorial's layout, and the others vLLM's."
    )
    header = ["batch × dim", "ours, tutorial's", "ours", "vllm-ascend", "copy", "lead"]
    return table("ascend_peers", "Our Ascend kernel and vllm-ascend's", about, header, rows)


def _h100(run: RecordedRun) -> Table:
    small, large = run.grid(NOTE), run.grid(LARGE)
    rows = [
        [a.name, number(a.us), between(a.low, a.high), number(b.us), between(b.low, b.high)]
        for a, b in zip(small.cells, large.cells, strict=True)
    ]
    rows += [[f"factor of {name}", *_factor_columns(run, name)] for name in small.factors]
    about = f"Cells in µs. {setting(small, workload=False)}, {small.repeats} blocks."
    return table("h100", "The grid on an H100", about, ["", *_size_header(run)], rows)


def _h100_extended(run: RecordedRun) -> Table:
    found = run.grid()
    rows = [[toggle, *_factor_columns(run, toggle)] for toggle in found.credits]
    about = f"A ? marks what is unresolved. {setting(found, workload=False)}, {found.repeats} blocks."
    return table(
        "h100_extended", "Further toggles on the H100", about, ["factor of", *_size_header(run)], rows
    )


def _factor_columns(run: RecordedRun, toggle: str) -> list[str]:
    credits = [found.credits[toggle] for found in run.grids]
    return [
        text for c in credits for text in (times(c.speedup) + "?" * (c.verdict == "unresolved"), bounds(c))
    ]


def _size_header(run: RecordedRun) -> list[str]:
    return [text for found in run.grids for text in (_size(found.workload), "95% CI")]


def _size(workload: str) -> str:
    return " × ".join(["32", "2048"] if workload == NOTE else re.findall(r"=(\d+)", workload))


def _peers(recorded: Recorded) -> Table:
    races = {timing: race_times_us(race, "token-major") for timing, race in recorded.peers.items()}
    columns = [
        (f"{_size(w)}, {t.replace('-', ' ')}", us) for t, race in races.items() for (w, _), us in race.items()
    ]
    first = recorded.peers["in-context"]
    versions = {row["name"]: row["version"] for row in first["rows"]}
    rows = [
        [f"{name} {versions[name] * (name in GPU_PEERS)}".strip(), *(number(us[name]) for _, us in columns)]
        for name in ("ours", "ours, no overlap", *GPU_PEERS, "torch.compile", "copy")
    ]
    about = (
        f"In µs by batch × dim, with one token and vLLM's layout. Measured on {first['device']}, "
        f"{first['cache']} cache; medians of {first['blocks']} blocks."
    )
    return table("peers", "Our CUDA kernel and its peers", about, ["", *(head for head, _ in columns)], rows)


def leads(us: dict[str, float]) -> float:
    """Our speedup over the best peer."""
    return min(us[name] for name in GPU_PEERS if name in us) / us["ours"]


def _sizes(recorded: Recorded) -> Table:
    races = [race_times_us(race) for race in recorded.sizes.values()]
    workloads = dict.fromkeys(workload for workload, _ in races[0] if "indices" not in workload)
    layouts = ("channel-major", "token-major")

    def both(race: dict[tuple[str, str], dict[str, float]], workload: str, over_copy: bool = False) -> str:
        found = (race[workload, layout] for layout in layouts)
        return ", ".join(f"{us['ours'] / us['copy'] if over_copy else leads(us):.2f}" for us in found)

    rows = [[_size(w), *(both(race, w) for race in races), both(races[0], w, True)] for w in workloads]
    first, second = recorded.sizes.values()
    about = (
        f"Each entry gives the tutorial's layout, then vLLM's. Measured on {first['device']}, "
        f"{first['cache']} cache; {first['blocks']} blocks in context, and {second['blocks']} back to back."
    )
    header = ["batch × dim × tokens", "lead in context", "lead back to back", "time ÷ copy, in context"]
    return table("sizes", "Our speedup over the best peer", about, header, rows)
