"""Targets that need no device, and a command line that knows them.

They run the plans of `tiny.py` with torch. A plan's `fault` option, and the JSON in the variable FAKE,
make them misbehave.
"""

import hashlib
import json
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

from study.targets.known import TARGETS, KnownTarget
from study.targets.protocol import Compiled, DoesNotFit, Fact, NotCompiled, Setup, Timing
from variants.errors import InputError

_FAKE_CARD = "tests.study.subjects.fake_card"
KNOWN = {
    "fake": KnownTarget("tests.study.run.fakes", "measured", "cuda", _FAKE_CARD),
    "fake-model": KnownTarget("tests.study.run.fakes", "estimated", "cuda", _FAKE_CARD),
    "fake-card": KnownTarget(_FAKE_CARD, "measured", "cuda", _FAKE_CARD),
}
BASELINE_US = 120.0
LARGEST_TILE = 32


class Fake:
    def __init__(self, request):
        self.script = json.loads(os.environ.get("FAKE", "{}"))
        self.poisoned, self.timings = False, 0
        rng = random.Random(request.seed)
        estimated = request.draws is not None
        draws = {"clock": tuple(rng.uniform(0.5, 2) for _ in range(request.draws))} if estimated else {}
        self.setup = Setup(
            target="fake-model" if estimated else "fake",
            kind="estimated" if estimated else "measured",
            dialect="cuda",
            device=self.script.get("device", "Fake 1"),
            cores=4,
            cache=request.cache or "cold",
            method="A stand-in for tests, whose times are made up.",
            interpreted=self.script.get("interpreted", False),
            forced=self.script.get("forced", {}),
            draws=draws,
            compiler=request.compiler or "",
            reconstructed=request.compiler == "tutorial",
            versions={"fake-compile": self.script.get("build", "1.0")},
        )
        if request.compiler == "absent":
            raise InputError("There is no compiler 'absent'.")
        print("chatter from a driver")

    def compile(self, plan):
        self._misbehave(plan, "compile")
        if plan.tile > LARGEST_TILE:
            raise DoesNotFit(f"tile {plan.tile} is too large")
        code = plan.source.rpartition(plan.kernel)[2] + repr([plan.constants, plan.options])
        return Compiled(hashlib.sha256(code.encode()).hexdigest(), (Fact("registers", 8, "per thread"),))

    def run(self, plan, tensors):
        self._misbehave(plan, "run")
        tensors["out"].copy_(tensors["x"] * 2 + (plan.options.get("fault") == "wrong"))
        tensors["state"].copy_(tensors["x"])

    def time(self, plan, tensors):
        self.timings += 1
        if self.timings == self.script.get("pause_at"):
            self._hang()
        self._misbehave(plan, "time")
        us = BASELINE_US / plan.constants.get("A", 1) / plan.constants.get("B", 1)
        us *= self.script.get("slowdown", 1) * (10 if self.setup.compiler == "tutorial" else 1)
        us *= 2 if plan.tile == 8 else 1
        us = 0.0 if plan.options.get("fault") == "zero" else us
        scales = self.setup.draws.get("clock", (1.0, 1.25, 0.5))
        return Timing(
            tuple(us * scale for scale in scales),
            facts=(Fact("pipe.vector", us / 2, "us"),),
            warnings=tuple(self.script.get("warnings", ())),
            forced=self.script.get("forced_at_launch", {}),
        )

    def explain(self, plan, tensors):
        return plan.kernel, tensors["x"].stride(), id(tensors["x"])

    def _misbehave(self, plan, step):
        fault, _, when = plan.options.get("fault", "").partition("@")
        if self.poisoned:
            raise RuntimeError("an illegal memory access was encountered")
        if when != step:
            return
        if fault == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        elif fault == "hang":
            self._hang()
        elif fault == "refuse":
            raise NotCompiled(f"=SUM(A1) in {Path.home()}/kernel.py\nis <b>bad</b>")
        elif fault in ("poison", "quiet-poison"):
            self.poisoned = True
            if fault == "poison":
                raise RuntimeError("device-side assert triggered")

    def _hang(self):
        """With a grandchild in a session of its own, and never letting go of the interpreter's lock."""
        import ctypes

        grandchild = subprocess.Popen(["sleep", "600"], start_new_session=True)
        if pids := self.script.get("pids"):
            Path(f"{pids}.new").write_text(json.dumps([os.getppid(), os.getpid(), grandchild.pid]))
            Path(f"{pids}.new").rename(pids)
        ctypes.PyDLL(None).sleep(600)


def open_target(request):
    return Fake(request)


def pytest_configure():
    TARGETS.update(KNOWN)


def main():
    from study import cli

    TARGETS.update(KNOWN)
    sys.modules["seaborn"] = None  # figures take seconds, and are tested with the analysis
    cli.main()
