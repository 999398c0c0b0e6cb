"""A card that is the CPU. Its made-up time is 1 µs for each thousand elements that torch writes.

Each process appends what it does to the file that the script names as `log`: its id, a word, and the time.
"""

import dataclasses
import json
import os
import time
from pathlib import Path

import torch

from analysis.results import KernelTime
from study.targets.known import TARGETS
from study.targets.on_card import OnCard
from study.targets.operations import Restorer
from study.targets.protocol import CannotReplay, CellFailure, Compiled, Setup, Timing
from tests.study.run.fakes import KNOWN
from variants.launcher.watching import TorchWatch

GIB = 1 << 30


def script():
    return json.loads(os.environ.get("FAKE", "{}"))


def log(word):
    if file := script().get("log"):
        with Path(file).open("a") as opened:
            opened.write(f"{os.getpid()} {word} {time.monotonic()}\n")


def others_alive():
    """The other processes that have opened the card and still exist."""
    rows = (row.split() for row in Path(script()["log"]).read_text().splitlines())
    pids = {int(pid) for pid, word, _ in rows if word == "open"} - {os.getpid()}
    return sum(Path(f"/proc/{pid}").exists() for pid in pids)


class FakeCard:
    device = torch.device("cpu")

    def __init__(self, timing):
        log("open")
        TARGETS.update(KNOWN)  # this process, too, must find the card's executor
        self.setup = Setup("fake-card", "measured", "cuda", "Fake card", 4, "warm", "Made up, for tests.")
        self.setup = dataclasses.replace(self.setup, timing=timing or self.setup.timing)

    def described(self, kernel):
        return Compiled("")

    def launch_failure(self, error):
        return CellFailure(str(error))

    def rehearse(self, operation):
        if script().get("no_graphs") and self.setup.timing != "profiler":
            raise CannotReplay("it waits for the host")
        return ()

    def peak_bytes(self, call):
        with TorchWatch(self.device) as watch:
            results = call()
        return sum(each.nbytes for each in results if watch.holds(each))

    def spoil_on_chip_memory(self):
        pass

    def warm_up(self):
        pass

    def room_bytes(self):
        return script().get("room_gib", 100) * GIB

    def device_bytes(self, tensor_bytes):
        return script().get("process_gib", 1) * GIB

    def time_operation(self, operation):
        log("timing")
        work, steps = operation.make(), []
        restorer = Restorer(operation, work)
        with TorchWatch(self.device, on_step=steps.append):
            work.call()
        restorer.restore(work)
        if operation.check:
            operation.check(work, restorer, work.call)
        time.sleep(0.02)
        if script().get("log"):
            log(f"timed-beside-{others_alive()}")
        time_us = max(1, written(steps)) / 1000
        kernels = (KernelTime(script()["kernel"], 1, time_us),) if "kernel" in script() else ()
        return Timing((time_us,) * 3, kernels=kernels)

    def count_operation(self, operation, label):
        work, steps = operation.make(), []
        with TorchWatch(self.device, on_step=steps.append):
            work.call()
        with Path(os.environ["COUNTED"]).open("a") as counted:
            counted.write(f"{label} {written(steps)}\n")


def written(steps):
    return sum(each.numel() for step in steps for each in step.written)


class OnFakeCard(OnCard):
    def time_on_host(self, operation):
        """The loop runs, for its checks. Its time is the real clock's, whose noise must decide no test."""
        facts = super().time_on_host(operation)
        return facts if script().get("host_clock") else ()


def open_target(request):
    return FakeCard(request.timing)


open_executor = OnFakeCard
