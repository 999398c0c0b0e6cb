"""`ablate peers`."""

import dataclasses
import importlib
import tempfile
from pathlib import Path
from typing import Annotated, Literal

import typer

from study.cli.run import option
from study.targets.ascend_model.toolchain.choice import COMPILER_HELP
from study.targets.known import find_target
from study.targets.protocol import Cache, Neighbours, Request
from variants.errors import InputError

_BLOCKS = 5


def peers(
    target: Annotated[
        Literal["cuda", "ascend-model"], typer.Option(help="Measure on a GPU, or estimate for Ascend.")
    ] = "cuda",
    workload: Annotated[
        list[str] | None, option("NAME|FIELDS", "Repeatable. Default: three sizes, small to large.")
    ] = None,
    source: Annotated[
        list[str] | None,
        option("PEER=PATH", "A peer's wheel, or the file of its kernel, in place of an installed package."),
    ] = None,
    skip: Annotated[list[str] | None, option("PEER", "Leave this peer out. Repeatable.")] = None,
    device: Annotated[int | None, option("N", "Which GPU. Default: 0.")] = None,
    timing: Annotated[
        Neighbours | None,
        typer.Option(help="On cuda: between two ordinary kernels (default), or after itself."),
    ] = None,
    cache: Annotated[Cache | None, typer.Option(help="Default: cold on cuda, warm on Ascend.")] = None,
    blocks: Annotated[
        int | None, option("N", f"Shuffled passes of a measurement. Default: {_BLOCKS}.", min=1, max=1000)
    ] = None,
    chip: Annotated[str | None, option("NAME", "The chip to estimate for.")] = None,
    compiler: Annotated[str | None, option("NAME|PATH", f"{COMPILER_HELP} Default: released.")] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="For inputs and order.")] = 0,
    out: Annotated[Path | None, option("DIR", "Write peers.csv and peers.json here.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print peers.json instead of tables.")] = False,
) -> None:
    """Race our best kernel against other projects' implementations.

    Each is checked for its result, then timed in both layouts of the state, beside an empty kernel and a
    copy of the same bytes. One that is not installed is listed as missing.

    \b
    Examples:
      ablate peers --workload batch=1,64,256,dim=8192 --out runs/peers
      pip download --no-deps vllm-ascend==0.23.0
      ablate peers --target ascend-model --source vllm-ascend=WHEEL
    """
    from study.peers.contest import Track, hold
    from study.peers.on_gpu import GpuTrack
    from study.peers.on_model import ModelTrack
    from study.peers.sources import find_sources
    from study.peers.standings import print_standings, reserve_folder
    from variants.family.workloads import check_bytes, choose_workloads
    from variants.peers.contest import built_in_contest

    known = find_target(target)
    measured = known.kind == "measured"
    for flag, value in ({"compiler": compiler} if measured else {"blocks": blocks, "timing": timing}).items():
        if value is not None:
            raise InputError(f"--{flag} does not apply to {target}. Drop it, or choose another --target.")
    contest = built_in_contest(known.dialect)
    others = [peer.name for peer in contest.peers[1:]]
    if unknown := sorted(set(skip or ()) - set(others)):
        raise InputError(f"--skip is {unknown[0]!r}; on {target} it should be one of {others}.")
    workloads = choose_workloads(contest.family, workload or contest.workloads)
    for name, chosen in workloads.items():
        check_bytes(contest.family, name, chosen)
    with tempfile.TemporaryDirectory(prefix="ablate-peers-") as scratch:
        sources = find_sources(contest.peers, source or (), Path(scratch))
        request = Request(chip, device, cache, seed=seed, compiler=compiler, timing=timing)
        opened = importlib.import_module(known.module).open_target(request)
        if out:
            reserve_folder(out)
        track: Track = GpuTrack(opened) if measured else ModelTrack(opened)
        contest = dataclasses.replace(contest, peers=[p for p in contest.peers if p.name not in (skip or ())])
        passes = (blocks or _BLOCKS) if measured else 1
        standings = hold(
            contest, workloads, track, sources, passes, seed, lambda say: typer.echo(say, err=True)
        )
    if as_json:
        typer.echo(standings.json().decode(), nl=False)
    else:
        print_standings(standings)
    if out:
        standings.save(out)
    raise typer.Exit(0 if standings.sound else 1)
