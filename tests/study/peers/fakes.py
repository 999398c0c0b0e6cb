"""A card that is told its times, and a contest of peers that misbehave. A target's process imports this."""

import dataclasses
import os
import signal
import time
from pathlib import Path

import torch

from study.targets.protocol import CellFailure, Setup, Timing
from variants.conv1d import peers

[EAGER] = [peer for peer in peers.CONTESTS["cuda"].peers if peer.name == "torch eager"]


class Clock:
    """A floor takes 2 µs and anything else 3 µs, unless its function has times of its own."""

    setup = Setup("cuda", "measured", "cuda", "Stand-in", 1, "cold", "told", timing="in-context")
    device = torch.device("cpu")

    def __init__(self):
        self.ends = set()

    def time_call(self, call, tensors, ends):
        self.ends.add(ends)
        us = call.next_us() if hasattr(call, "next_us") else 2.0 if "source" in tensors else 3.0
        return Timing((us, us, 100 * us), warnings=("[red]busy",))


def open_target(request):
    return Clock()


def eager(name, afterwards=lambda tensors: None, times_us=None):
    def load(workload):
        def call(tensors):
            written = EAGER.load(workload)[0](tensors)
            afterwards({**tensors, **written})
            return written

        if times_us:
            call.next_us = times_us().__next__
        return [call]

    return dataclasses.replace(EAGER, name=name, load=load)


def spoilt(buffer):
    return eager("spoilt", lambda tensors: tensors[buffer][-1, -1].add_(1))


def _hang_on_channel_major(tensors):
    if tensors["state"].stride(2) == 1:
        time.sleep(600)


def _tiring():
    """Only the first timing of all works, in whichever process."""
    marker = Path("tired")
    if not marker.exists():
        marker.touch()
        yield 3.0
    raise CellFailure("out of memory")


PEERS = [
    eager("=1+1"),
    eager("unsteady", times_us=lambda: iter([30.0, 6.0, 6.0])),
    dataclasses.replace(EAGER, name="absent", load=lambda _: __import__("not_installed")),
    eager("hangs", _hang_on_channel_major),
    eager("crashes", lambda _: os.kill(os.getpid(), signal.SIGSEGV)),
    spoilt("out"),
    eager("tires", times_us=_tiring),
]
CONTESTS = {"cuda": dataclasses.replace(peers.CONTESTS["cuda"], peers=PEERS)}
