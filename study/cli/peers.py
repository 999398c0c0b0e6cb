"""`ablate peers`."""

import dataclasses
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from study.cli.options import GivenFlags, option, taking, variant
from study.targets.ascend_model.toolchain.choice import COMPILER_HELP
from study.targets.known import find_target
from variants.errors import InputError

_BLOCKS = 5


@taking(
    variant(
        "target",
        metavar="cuda|ascend-model",
        help="Measure on a GPU (default), or estimate for Ascend.",
        has_choices=True,
    ),
    variant("workload", help="A name or fields. Default: three sizes, small to large."),
    "device",
    variant(
        "timing",
        metavar="in-context|back-to-back",
        help="On cuda: between two ordinary kernels (default), or after itself.",
    ),
    "cache",
    variant("blocks", help=f"Shuffled passes of a measurement. Default: {_BLOCKS}."),
    "chip",
    variant("compiler", help=f"{COMPILER_HELP} Default: released.", repeats=False),
    "seed",
    variant("timeout", help="When a peer has hung. Default: 180."),
)
def peers(
    flags: GivenFlags,
    source: Annotated[
        list[str] | None,
        option("PEER=PATH", "A peer's wheel, or the file of its kernel, in place of an installed package."),
    ] = None,
    skip: Annotated[list[str] | None, option("PEER", "Leave this peer out. Repeatable.")] = None,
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

    flags["target"] = flags["target"] or "cuda"
    settings, no_files, timeout_s = read_flags(**flags)
    measured = find_target(str(settings.target)).kind == "measured"
    for flag in ["compiler"] if measured else ["blocks", "timing"]:
        if flags[flag] is not None:
            raise InputError(
                f"--{flag} does not apply to {settings.target}. Drop it, or choose another --target."
            )
    blocks, seed = (settings.blocks or _BLOCKS) if measured else 1, settings.seed or 0
    settings = dataclasses.replace(settings, blocks=blocks, seed=seed)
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
