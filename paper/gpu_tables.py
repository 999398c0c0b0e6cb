"""The tables of times measured on the H100."""

import re

from analysis.formats import number, plural
from analysis.report.captions import setting
from analysis.report.phrases import speedup, with_range
from analysis.report.printing import Table, table
from analysis.stats.records import Attribution, Factor, Gain
from paper.recorded import NOTE, OVERLAPPED, Document, Recorded, RecordedRun, overlap_times_us, race_times_us

GPU_PEERS = ("vllm", "fla-core", "causal-conv1d")
_BEFORE = {
    "in-context": "in context",
    "after-product": "after a matrix product",
    "back-to-back": "back to back",
}


def gpu_tables(recorded: Recorded) -> list[Table]:
    runs = recorded.runs
    return [
        _grid(runs["h100"], runs["h100-extended"]),
        _peers(recorded),
        _sizes(recorded.sizes),
        _overlap(recorded.overlap),
    ]


def leads(us: dict[str, float]) -> float:
    """Our speedup over the best peer."""
    return min(us[name] for name in GPU_PEERS if name in us) / us["ours"]


def _size(workload: str) -> str:
    return " × ".join(["32", "2048"] if workload == NOTE else re.findall(r"=(\d+)", workload))


def _grid(run: RecordedRun, further: RecordedRun) -> Table:
    def factor(credit: Factor | Gain) -> str:
        return f"{speedup(credit)}, unresolved" if credit.verdict == "unresolved" else with_range(credit)

    def factors(grids: list[Attribution]) -> list[list[str]]:
        return [[f"factor of {n}", *(factor(a.credits[n]) for a in grids)] for n in grids[0].credits]

    rows = [
        ["baseline, µs", *(number(a.cell(a.start).us) for a in run.grids)],
        *(
            [name, *(with_range(a.cell(name).over_baseline) for a in run.grids)]
            for name in ("cat+align", run.grid().end)
        ),
        *factors(run.grids),
        ["on top of cat+align", "", ""],
        *factors(further.grids),
    ]
    about = (
        f"Speedups by batch × dim, with 95% confidence intervals. {setting(run.grid(), workload=False)}; "
        f"{run.grid().repeats} blocks, and {further.grid().repeats} for the further toggles."
    )
    return table("h100", "The toggles on an H100", about, ["", *(_size(a.workload) for a in run.grids)], rows)


def _peers(recorded: Recorded) -> Table:
    races = {timing: race_times_us(race, "token-major") for timing, race in recorded.peers.items()}
    columns = [
        (f"{_size(w)}, {t.replace('-', ' ')}", us) for t, race in races.items() for (w, _), us in race.items()
    ]
    first = recorded.peers["in-context"]
    versions = {row["name"]: row["version"] for row in first["rows"]}
    rows = [
        [f"{name} {versions[name]}" if name in GPU_PEERS else name, *(number(us[name]) for _, us in columns)]
        for name in ("ours", *GPU_PEERS, "torch.compile", "copy")
    ]
    about = (
        f"In µs by batch × dim, with one token and vLLM's layout. Measured on {first['device']}, "
        f"{first['cache']} cache; medians of {first['blocks']} blocks."
    )
    return table("peers", "Our CUDA kernel and its peers", about, ["", *(head for head, _ in columns)], rows)


def _sizes(race: Document) -> Table:
    times_us, tokens = race_times_us(race), (1, 2, 4)
    batches = dict.fromkeys(
        workload.partition(",seqlen")[0] for workload, _ in times_us if "seqlen" in workload
    )

    def both(workload: str) -> str:
        return ", ".join(
            f"{leads(times_us[workload, layout]):.2f}×" for layout in ("channel-major", "token-major")
        )

    rows = [[_size(batch), *(both(f"{batch},seqlen={n}") for n in tokens)] for batch in batches]
    about = (
        f"Each entry gives the tutorial's layout, then vLLM's. Measured on {race['device']}, "
        f"{race['cache']} cache, in context; {race['blocks']} blocks."
    )
    header = ["batch × dim", *(plural(n, "token") for n in tokens)]
    return table("sizes", "Our speedup over the best peer", about, header, rows)


def _overlap(record: Document) -> Table:
    times_us = overlap_times_us(record)
    rows = [
        [
            " × ".join(map(str, size)),
            *(
                ", ".join(number(times_us[timing, name][size]) for name in ("none", OVERLAPPED, "vllm"))
                for timing in _BEFORE
            ),
        ]
        for size in times_us["in-context", "none"]
    ]
    about = (
        "Each entry gives the µs of our default, of ours overlapped, and of vLLM's kernel, in vLLM's layout. "
        f"Measured on {record['device']}, cold cache; medians of {record['blocks']} blocks."
    )
    if any("power cap" in warning for warning in record["warnings"]):
        about += " The GPU met its power cap during this run."
    return table("overlap", "Overlapping launches", about, ["batch × dim × tokens", *_BEFORE.values()], rows)
