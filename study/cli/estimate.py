"""`ablate estimate` and `ablate validate`. The model runs in a watched process, since it runs native code."""

import json
from pathlib import Path
from typing import Annotated

import typer

from study.cli.options import GivenFlags, taking, variant
from study.targets.ascend_model.toolchain.choice import COMPILER_HELP
from study.targets.protocol import Request
from variants.errors import InputError

_TARGET = "ascend-model"
_LAUNCHER = "study.estimate.launcher:EstimatedLauncher"
_Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]


@taking(
    variant(
        "workload",
        metavar="FIELDS",
        help="A launcher's parameters, such as rows=64,FUSE=True.",
        repeats=False,
    ),
    "stub",
    "chip",
    variant("compiler", help=f"{COMPILER_HELP} Default: released.", repeats=False),
    variant("cache", help="Whether the buffers start in L2. Default: warm."),
    "draws",
    "seed",
)
def estimate(
    kernel: Annotated[
        str, typer.Argument(metavar="FILE.py:FUNCTION", help="A launcher, or a @triton.jit kernel.")
    ],
    grid: Annotated[
        str | None, typer.Option(metavar="SIZES", help="A kernel's launch grid, such as 512 or 32x16.")
    ] = None,
    arg: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE", help="One for each parameter: a number, or a pointer like '*fp32'."
        ),
    ] = None,
    option: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A compile option: multibuffer=False.")
    ] = None,
    *,
    flags: GivenFlags,
    details: Annotated[
        bool, typer.Option("--details", help="Add every line's share, and the counts.")
    ] = False,
    as_json: _Json = False,
) -> None:
    """Estimate the time of any vector kernel on an Ascend chip, with no card.

    A launcher is run as `ablate run` would run it. A bare kernel needs --grid and --arg, and only what it
    refers to is taken from the file. Where a loaded value steers an address or a branch, element i of an
    integer buffer is taken to hold i. Say otherwise after the type: '*i32=7', '*i32=3,0,-1' (repeated),
    '*i32=random:4096' or '*i32=@slots.npy'.

    \b
    Examples:
      ablate estimate bench.py:add --workload rows=64,FUSE=True
      ablate estimate add.py:add --grid 32 --arg x='*fp32' --arg out='*fp32' --arg n=65536 --arg TILE=2048
    """
    from dataclasses import asdict

    from study.estimate.arguments import make_plan
    from study.estimate.excerpt import is_kernel, read_excerpt
    from study.estimate.standalone import summarize
    from study.process.watched import HostedObject, WatchedTarget
    from study.run.flags import read_flags
    from study.targets.ascend_model.model.explain import spread_us
    from variants.launcher.options import LauncherOptions

    settings, _, _ = read_flags(**flags)
    cache, seed = settings.cache or "warm", settings.seed or 0
    [compiler] = settings.compiler or [None]
    file, _, name = (
        (kernel, "", "") if kernel.endswith(".py") or ":" not in kernel else kernel.rpartition(":")
    )
    bare = not name or is_kernel(Path(file), name) or grid is not None
    if bare and (settings.workload or settings.stub):
        raise InputError("--workload and --stub are for a launcher. A kernel takes --grid and --arg.")
    if not bare and (arg or option):
        raise InputError(f"{name} is no @triton.jit kernel. Set a launcher's parameters with --workload.")
    if bare and grid is None:
        raise InputError("A kernel needs its launch grid, as in --grid 32. Or name a launcher instead.")
    plan = make_plan(read_excerpt(Path(file), name), str(grid), arg or [], option or []) if bare else None
    request = Request(
        chip=settings.chip,
        cache=cache,
        draws=settings.draws,
        seed=seed,
        compiler=compiler,
        users_code=not bare,
    )
    with WatchedTarget(_TARGET, request) as target:
        if plan:
            summary = target.apply(summarize, plan, details)
        else:
            workloads, stub = settings.workload or (), settings.stub or ()
            options = LauncherOptions(launcher=kernel, workloads=workloads, stub=stub, seed=seed, fixed=True)
            summary = target.ask(HostedObject(_LAUNCHER, (options,)), "summary", details)
    low, us, high = spread_us(summary.timing)
    result = {
        "kind": "estimated",
        "us": us,
        "low": low,
        "high": high,
        "interval": "sensitivity",
        "kernel": summary.kernel,
        "launch_grid": summary.launch_grid,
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
        "kernels": [asdict(each) for each in summary.timing.kernels],
        "lines": summary.shares,
        "cautions": summary.timing.cautions,
        "unsure": summary.timing.unsure,
        "floor": dict(zip(("bytes", "us"), summary.floor, strict=True)),
    }
    typer.echo(json.dumps(result, indent=2) if as_json else summary.text)


def validate(as_json: _Json = False) -> None:
    """Set the Ascend estimate beside published timings of other kernels.

    It leads with the errors of speedups and of times when their whole source is left out of all that is
    fitted. Then come each source's errors, and how often the ranges hold what was published.

    \b
    Examples:
      ablate validate
      ablate validate --json > validation.json
    """
    from study.estimate import validation
    from study.estimate.scorecard import as_text
    from study.process.watched import WatchedTarget

    cases = validation.read_cases()
    typer.echo(f"Compiling and estimating {len(cases)} published launches: a few minutes.", err=True)
    with WatchedTarget(_TARGET, Request(), timeout_s=1800) as target:
        result = target.apply(validation.validate, cases)
    typer.echo(json.dumps(result, indent=2) if as_json else as_text(result))
