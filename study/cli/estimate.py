"""`ablate estimate` and `ablate validate`. The model runs in a watched process, since it runs native code."""

import json
from pathlib import Path
from typing import Annotated

import typer

from study.targets.ascend_model.toolchain.choice import COMPILER_HELP
from study.targets.protocol import Cache, Request

_TARGET = "ascend-model"
_Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]


def estimate(
    kernel: Annotated[str, typer.Argument(metavar="FILE.py:KERNEL", help="A @triton.jit function.")],
    grid: Annotated[str, typer.Option(metavar="SIZES", help="The launch grid, such as 512 or 32x16.")],
    arg: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE", help="One for each parameter: a number, or a pointer like '*fp32'."
        ),
    ] = None,
    option: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A compile option: multibuffer=False.")
    ] = None,
    chip: Annotated[
        str | None, typer.Option(metavar="NAME", help="An A2 or A3 chip. Default: Ascend910_9392.")
    ] = None,
    compiler: Annotated[
        str | None, typer.Option(metavar="NAME|PATH", help=f"{COMPILER_HELP} Default: released.")
    ] = None,
    cache: Annotated[Cache, typer.Option(help="Whether the buffers start in L2.")] = "warm",
    draws: Annotated[
        int | None, typer.Option(metavar="N", help="Sets of constants: 200 to 10,000. Default: 1000.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="For the draws.")] = 0,
    details: Annotated[
        bool, typer.Option("--details", help="Add every line's share, and the counts.")
    ] = False,
    as_json: _Json = False,
) -> None:
    """Estimate the time of any vector kernel on an Ascend chip, with no card.

    Only the kernel and what it refers to are taken from the file. Where a loaded value steers an address or a
    branch, element i of an integer buffer is taken to hold i. Say otherwise after the type: '*i32=7',
    '*i32=3,0,-1' (repeated), '*i32=random:4096' or '*i32=@slots.npy'.

    \b
    Example:
      ablate estimate add.py:add --grid 32 --arg x='*fp32' --arg out='*fp32' --arg n=65536 --arg TILE=2048
    """
    from dataclasses import asdict

    from study.estimate.arguments import make_plan
    from study.estimate.excerpt import read_excerpt
    from study.estimate.standalone import summarize
    from study.process.watched import WatchedTarget
    from study.targets.ascend_model.model.explain import spread_us

    file, _, name = (
        (kernel, "", "") if kernel.endswith(".py") or ":" not in kernel else kernel.rpartition(":")
    )
    plan = make_plan(read_excerpt(Path(file), name), grid, arg or [], option or [])
    request = Request(chip=chip, cache=cache, draws=draws, seed=seed, compiler=compiler)
    with WatchedTarget(_TARGET, request) as target:
        summary = target.apply(summarize, plan, details)
    low, us, high = spread_us(summary.timing)
    result = {
        "kind": "estimated",
        "us": us,
        "low": low,
        "high": high,
        "interval": "sensitivity",
        "kernel": plan.kernel,
        "launch_grid": plan.launch_grid,
        "chip": target.setup.device,
        "compiler": target.setup.compiler,
        "reconstructed": target.setup.reconstructed,
        "cache": cache,
        "draws": len(summary.timing.samples_us),
        "seed": seed,
        "versions": dict(target.setup.versions),
        "assumptions": summary.assumptions,
        "warnings": target.setup.warnings + summary.timing.warnings,
        "facts": [asdict(fact) for fact in summary.timing.facts],
        "lines": summary.shares,
        "cautions": summary.timing.cautions,
        "unsure": summary.timing.unsure,
        "floor": dict(zip(("bytes", "us"), summary.floor, strict=True)),
    }
    typer.echo(json.dumps(result, indent=2) if as_json else summary.text)


def validate(as_json: _Json = False) -> None:
    """Set the Ascend estimate beside published timings of other kernels.

    It leads with the error of speedups between two forms of one problem, for kernels that supplied no
    constant. Then come the errors of times, and how often the ranges hold what was published.

    \b
    Examples:
      ablate validate
      ablate validate --json > validation.json
    """
    from study.estimate import validation
    from study.estimate.scorecard import as_text
    from study.process.watched import WatchedTarget

    cases = validation.read_cases()
    typer.echo(f"Compiling and estimating {len(cases)} published launches: a minute or two.", err=True)
    with WatchedTarget(_TARGET, Request(), timeout_s=1800) as target:
        result = target.apply(validation.validate, cases)
    typer.echo(json.dumps(result, indent=2) if as_json else as_text(result))
