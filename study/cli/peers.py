"""`ablate peers`."""

import tempfile
from pathlib import Path
from typing import Annotated, Literal

import typer

from study.cli.run import option
from study.targets.ascend_model.toolchain.choice import COMPILER_HELP
from study.targets.known import find_target
from study.targets.protocol import Cache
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
        Literal["in-context", "back-to-back"] | None,
        typer.Option(help="On cuda: between two ordinary kernels (default), or after itself."),
    ] = None,
    cache: Annotated[Cache | None, typer.Option(help="Default: cold on cuda, warm on Ascend.")] = None,
    blocks: Annotated[
        int | None, option("N", f"Shuffled passes of a measurement. Default: {_BLOCKS}.", min=1, max=1000)
    ] = None,
    chip: Annotated[str | None, option("NAME", "The chip to estimate for.")] = None,
    compiler: Annotated[str | None, option("NAME|PATH", f"{COMPILER_HELP} Default: released.")] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="For inputs and order.")] = 0,
    timeout: Annotated[float | None, option("SECONDS", "When a peer has hung. Default: 180.")] = None,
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
    from analysis.folder.recorder import Recorder
    from study.peers.standings import Standings, print_standings, reserve_folder, rows_of
    from study.peers.subject import PeersSubject
    from study.process.parallel import Targets
    from study.run.describe import first_manifest
    from study.run.design import Design
    from study.run.flags import read_flags
    from study.run.recording import complete

    measured = find_target(target).kind == "measured"
    for flag, value in ({"compiler": compiler} if measured else {"blocks": blocks, "timing": timing}).items():
        if value is not None:
            raise InputError(f"--{flag} does not apply to {target}. Drop it, or choose another --target.")
    blocks = (blocks or _BLOCKS) if measured else 1
    settings, no_files, timeout_s = read_flags(
        target=target,
        workload=workload,
        device=device,
        timing=timing,
        cache=cache,
        blocks=blocks,
        chip=chip,
        compiler=[compiler] if compiler else None,
        seed=seed,
        timeout=timeout,
    )
    with tempfile.TemporaryDirectory(prefix="ablate-peers-") as scratch, Targets(timeout_s) as targets:
        subject = PeersSubject(settings, source or (), skip or (), Path(scratch))
        [opened] = targets.open(settings)
        if out:
            reserve_folder(out)
        design = Design(subject, subject.outline)
        recorder = Recorder(Path(scratch, "run"), first_manifest(design, ()))
        complete(design, no_files, recorder, targets)
    rows = [row for case in subject.cases for row in rows_of(subject, recorder.records[0], case)]
    standings = Standings(opened.setup, blocks, seed, rows)
    if as_json:
        typer.echo(standings.json().decode(), nl=False)
    else:
        print_standings(standings)
    if out:
        standings.save(out)
    raise typer.Exit(0 if standings.sound else 1)
