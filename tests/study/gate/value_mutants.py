"""Right rewrites and faults of value, judged as a launcher's cells are.

`python -m tests.study.gate.value_mutants [TARGET [KIND]...]` judges them all, against the plain form
and against torch, and exits with 1 if a verdict is wrong. The model takes no float8.
"""

import importlib
import itertools
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from study.subjects.cell_run import CellRun, RightResults
from study.subjects.users_functions import Launcher
from study.targets.known import find_target
from study.targets.protocol import Compiled, Request, WrongResult
from variants.launcher.options import Call, LauncherOptions

KERNELS = Path(__file__).with_name("value_kernels.py")
FAULTS = ("scale", "sign", "dropped term", "tail")
# For each kind: its right forms, and its wrong ones.
FORMS = {
    "attention": (("tile", "backwards", "exp2", "no maximum"), (*FAULTS, "mask value", "mask off by one")),
    "product": (("tile", "backwards", "split", "atomics"), (*FAULTS, "mask value", "one term short")),
    "norm": (("tile", "raw moments", "exp2", "torch"), (*FAULTS, "mask value")),
    "loss": (("tile", "backwards", "exp2", "no maximum", "torch"), (*FAULTS, "mask value")),
    "optimizer": (("tile", "interpolated", "exp2", "torch"), (*FAULTS, "no decay")),
}
NARROW = ("float16", "bfloat16", "float8_e4m3fn")
# Those of the inputs and of the result.
TYPES = [("float32", "float32"), *((each, each) for each in NARROW), *((each, "float32") for each in NARROW)]


@dataclass(frozen=True)
class Verdict:
    name: str
    wrong: bool
    refusal: str
    seconds: float


class Judge:
    """Gates cells as their own processes would, but all in this one, and never times them."""

    def __init__(self, target, order):
        self.launcher = Launcher(target, order, Path(tempfile.gettempdir()))
        self._runs = {}

    def called(self, call):
        if call not in self._runs:
            self._runs[call] = CellRun(self.launcher, call)
            self._runs[call].call()
        return self._runs[call]

    def gate(self, call, right):
        run, baseline = self.called(call), self.called(right)
        reference = run.reference if self.launcher.options.reference else None
        source = "the reference" if reference else "the baseline"
        return run.check(RightResults(baseline.as_baseline, source, reference, baseline.watched.report.drawn))


def opened(name):
    """The model only interprets here, so it takes matrix products too."""
    open_target = importlib.import_module(find_target(name).module).open_target
    if name != "ascend-model":
        return open_target(Request(users_code=True))
    target = open_target(Request(compiler="released", users_code=True))
    target.compile = lambda plan: Compiled("")
    return target


def verdicts(target, kind, dtype, out, referred, size=1):
    reference = f"{KERNELS}:{kind}_reference" if referred else None
    judge = Judge(target, LauncherOptions(launcher=f"{KERNELS}:{kind}", reference=reference))

    def call(form):
        return Call(form, "default", (("dtype", dtype), ("out", out), ("size", size), ("form", form)))

    right, wrong = FORMS[kind]
    with judge.launcher.surroundings:
        for form in ("plain", *right, *wrong):
            if form == "no decay" and out != "float32":  # a tenth of a last place, or less
                continue
            if (kind, form) == ("attention", "no maximum") and "8" in dtype:  # its weights overflow float8
                continue
            judge.called(call(form))
            start, refusal = time.perf_counter(), ""
            try:
                judge.gate(call(form), call("plain"))
            except WrongResult as error:
                refusal = str(error)
            name = f"{kind}, {dtype} to {out}, against {'torch' if referred else 'plain'}: {form}"
            yield Verdict(name, form in wrong, refusal, time.perf_counter() - start)


def main(name="ascend-model", *kinds):
    target, tried, misjudged = opened(name), Counter(), Counter()
    for kind, (dtype, out), referred in itertools.product(kinds or FORMS, TYPES, (False, True)):
        if name == "ascend-model" and "8" in dtype:
            continue
        for found in verdicts(target, kind, dtype, out, referred, 1 if name == "ascend-model" else 8):
            tried[found.wrong] += 1
            if bool(found.refusal) != found.wrong:
                misjudged[found.wrong] += 1
                print(f"misjudged: {found.name}: {found.refusal}", flush=True)
    print(f"{misjudged[True]} of {tried[True]} wrong kernels passed.")
    print(f"{misjudged[False]} of {tried[False]} right kernels were refused.")
    return int(bool(misjudged))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
