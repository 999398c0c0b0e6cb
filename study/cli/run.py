"""`ablate run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from study.cli.report import AnchorOption, DetailsOption, LabelOption, LangOption, StyleOption, appearance
from study.targets.ascend_model.toolchain.choice import USUAL_COMPILER_HELP
from variants.errors import AblationError, InputError

if TYPE_CHECKING:
    from analysis.results import Results

_INTERRUPTED = 130


def option(metavar: str, text: str, **limits: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False, **limits)


TuneOption = Annotated[
    list[str] | None,
    option(
        "NAME=a,b,c|autotune", "Each cell takes its fastest value, or its autotuner's choice. Repeatable."
    ),
]
StubOption = Annotated[
    list[str] | None,
    option(
        "auto|PACKAGE|NAME=VALUE",
        "Import without whatever is missing, or without this package; or give a stub a value. Repeatable.",
    ),
]
SinceOption = Annotated[
    str | None,
    option("REVISION|FOLDER", "Study the changes to your files since a git revision or an old copy."),
]
BuildOption = Annotated[
    str | None, option("COMMAND", "With --since: compiles each version, at the top of its own copy.")
]
CheckOption = Annotated[
    str | None,
    option("FILE.py:FUNCTION", "Your own comparison: check(got, expected) raises if got is wrong."),
]
ConstantOption = Annotated[
    list[str] | None,
    option("NAME", "An input that never changes, so a cell may keep what it derives from it. Repeatable."),
]
ChangeOption = Annotated[
    list[str] | None, option("NAME=1,4,5", "With --since: name a change, and list its hunks. Repeatable.")
]


def run(
    context: typer.Context,
    launcher: Annotated[
        str | None,
        typer.Argument(
            metavar="[FILE.py:FUNCTION]",
            help="Makes tensors, and returns your operation. Default: the tutorial's causal_conv1d_update.",
            show_default=False,
        ),
    ] = None,
    vary: Annotated[
        list[str] | None,
        option("NAME[=a,b,c]", "A parameter to vary. Repeatable. Default: those that default to False."),
    ] = None,
    tune: TuneOption = None,
    stub: StubOption = None,
    since: SinceOption = None,
    change: ChangeOption = None,
    step: Annotated[
        list[str] | None,
        option("REVISION|FOLDER", "With --since: a version in between, for a ladder. Repeatable, in order."),
    ] = None,
    commits: Annotated[
        bool, typer.Option("--commits", help="With --since: a ladder with a step for each commit.")
    ] = False,
    build: BuildOption = None,
    test: Annotated[
        str | None,
        option("COMMAND", "With --since: your tests. A patch without what buys no time must pass them."),
    ] = None,
    minutes: Annotated[
        float | None, option("N", "With --since: try fewer versions so as to end by then. Default: 10.")
    ] = None,
    reference: Annotated[
        str | None, option("FILE.py:FUNCTION", "Gives a launcher's right results. Default: its baseline.")
    ] = None,
    check: CheckOption = None,
    constant: ConstantOption = None,
    tolerance: Annotated[
        float | None,
        option("X", "How far a launcher's results may differ, as a share of the largest value."),
    ] = None,
    target: Annotated[
        str,
        option(
            "NAME",
            "npu, cuda or ascend-model. Default: auto, which is npu if a card answers, else the model.",
        ),
    ] = "auto",
    chip: Annotated[str | None, option("NAME", "The chip to estimate for. Default: Ascend910_9392.")] = None,
    compiler: Annotated[list[str] | None, option("NAME|PATH", f"{USUAL_COMPILER_HELP} Repeatable.")] = None,
    device: Annotated[int | None, option("N", "The card or GPU to measure on. Default: 0.")] = None,
    cache: Annotated[
        str | None,
        option("cold|warm", "Whether buffers start in L2. Default: cold on cuda, warm on Ascend."),
    ] = None,
    timing: Annotated[
        str | None,
        option(
            "in-context|back-to-back|profiler",
            "On cuda: between two ordinary kernels (default), after itself, or by summing kernel times.",
        ),
    ] = None,
    counters: Annotated[
        bool,
        typer.Option("--counters", help="On cuda: also read Nsight Compute's counters, for the reasons."),
    ] = False,
    gate: Annotated[
        str | None,
        option("default|full", "full: on ascend-model, interpret every program, however long it takes."),
    ] = None,
    family: Annotated[Path | None, option("FILE.py", "Study the kernel family in this file.")] = None,
    toggles: Annotated[
        list[str] | None, option("a,b,c", "The toggles to vary, at most 12. Default: the family's choice.")
    ] = None,
    toggle_file: Annotated[
        list[Path] | None, option("FILE.py", "Also vary the toggles in this file. Repeatable.")
    ] = None,
    on: Annotated[list[str] | None, option("a,b", "Hold these toggles on in every cell.")] = None,
    off: Annotated[list[str] | None, option("a,b", "Hold these toggles off in every cell.")] = None,
    tile: Annotated[
        str | None, option("N[,N...]", "One tile for all of a family's cells, or several to vary.")
    ] = None,
    workload: Annotated[
        list[str] | None,
        option(
            "NAME|FIELDS",
            "A name, or fields such as batch=1,8,32,dim=2048. Repeatable. "
            "Default: note, or your own kernel's defaults.",
        ),
    ] = None,
    blocks: Annotated[
        int | None, option("N", "Shuffled passes of a measurement. Default: 4 for a launcher, else 10.")
    ] = None,
    draws: Annotated[
        int | None, option("N", "Sets of the model's constants, for an estimate. Default: 1,000.")
    ] = None,
    seed: Annotated[int | None, option("N", "Seeds the inputs, the order and the draws. Default: 0.")] = None,
    timeout: Annotated[
        float | None,
        option(
            "SECONDS",
            "A launcher's call, a compile, a gate or a timing that takes longer has hung. Default: 180.",
        ),
    ] = None,
    anchor: AnchorOption = None,
    out: Annotated[Path | None, option("DIR", "The run folder. Default: a new one under runs/.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Finish the stopped run in --out.")] = False,
    details: DetailsOption = False,
    style: StyleOption = "default",
    lang: LangOption = "en",
    label: LabelOption = None,
) -> None:
    """Check and time every combination of the toggles, then attribute the speedup.

    \b
    Examples:
      ablate run
      ablate run bench.py:add --vary FUSE --vary TILE=512,1024 --workload n=4096,65536
      ablate run bench.py:add --since main
      ablate run bench.py:add --since main --commits
      ablate run --compiler tutorial --compiler released
      ablate run --target cuda --workload batch=1024,dim=8192 --out runs/large
      ablate run --toggle-file mine.py --on align
      ablate run --resume --out runs/large
    """
    if resume and out is None:
        raise InputError("--resume needs the folder of the run to finish: add --out DIR.")

    from study.process.forking import head_start

    context.with_resource(head_start())

    from study.run.flags import read_flags
    from study.run.runner import new_run, resumed_run

    settings, user_files, timeout_s = read_flags(
        launcher=launcher, reference=reference, check=check, family=family, toggle_file=toggle_file,
        target=target, chip=chip, compiler=compiler, device=device, cache=cache, timing=timing,
        vary=vary, toggles=toggles, on=on, off=off, tile=tile, workload=workload,
        tune=tune, stub=stub, since=since, change=change, build=build, anchor=anchor, constant=constant,
        step=step, commits=commits or None, test=test, minutes=minutes, counters=counters or None,
        gate=gate, tolerance=tolerance, blocks=blocks, draws=draws, seed=seed, timeout=timeout,
    )  # fmt: skip
    look = appearance(style, lang, label)
    if resume and out:
        running = resumed_run(settings, user_files, out, timeout_s)
    else:
        running = new_run(settings, user_files, out, timeout_s)
    try:
        with running as (folder, results):
            complete = _report(folder, results, look, details)
    except KeyboardInterrupt:
        raise typer.Exit(_INTERRUPTED) from None
    raise typer.Exit(0 if complete else 1)


def _report(folder: Path, runs: "list[Results]", look: dict[str, Any], details: bool) -> bool:
    """Whether every cell has its time. The run is whole by now, whatever happens here."""
    import shlex

    from analysis.errors import AnalysisError
    from study.process.progress import say

    all_timed = not any(run.has_faults for run in runs)
    try:
        from analysis.report.terminal import print_report
        from analysis.report.write import write_report

        report = write_report(runs, folder, **look)
        print_report(report, details=details)
    except Exception as error:
        if isinstance(error, AnalysisError) and not all_timed:
            say(f"The run is saved in {folder}. There is no report: {error}")
            return False
        raise AblationError(
            f"The times are saved, but the report failed ({type(error).__name__}: {error}). "
            f"To try again, here or elsewhere: ablate report {shlex.quote(str(folder))}"
        ) from error
    return report.complete
