"""`ablate peers`."""

from pathlib import Path
from typing import Annotated

import typer

from study.targets.protocol import Cache, Request


def peers(
    workload: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME|FIELDS", help="Repeatable. Default: 32 × 2048, 256 × 8192 and 1024 × 8192."
        ),
    ] = None,
    device: Annotated[int | None, typer.Option(metavar="N", help="Which GPU.")] = None,
    cache: Annotated[Cache, typer.Option(help="Whether the inputs start in L2.")] = "cold",
    blocks: Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="Shuffled passes.")] = 5,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="For inputs and order.")] = 0,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write peers.csv and peers.json here.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print peers.json instead of tables.")] = False,
) -> None:
    """Time our best kernel beside other implementations on an NVIDIA GPU.

    The others are torch, torch.compile, and causal-conv1d and fla-core where installed. Each is checked for
    its result, then timed in both state layouts beside an empty kernel and a copy of the same bytes.

    \b
    Examples:
      ablate peers
      ablate peers --workload batch=64,dim=4096 --out runs/peers
    """
    from study.peers import rows as record
    from study.peers.contest import hold
    from study.peers.printing import print_record
    from study.run.design import check_bytes
    from study.targets.cuda.gpu import open_target
    from variants.conv1d.peers import CONTEST
    from variants.workloads import choose_workloads

    workloads = choose_workloads(CONTEST.family, workload or CONTEST.workloads)
    for name, chosen in workloads.items():
        check_bytes(CONTEST.family, name, chosen)
    target = open_target(Request(device=device, cache=cache, seed=seed))
    if out:
        record.claim_folder(out)
    result = hold(CONTEST, workloads, target, blocks, seed, lambda line: typer.echo(line, err=True))
    if as_json:
        typer.echo(record.as_json(result), nl=False)
    else:
        print_record(result)
    if out:
        record.save(result, out)
    raise typer.Exit(0 if result.sound else 1)
