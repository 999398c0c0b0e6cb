"""Plain torch work as the gate sees a launcher."""

import torch

from study.gate.baseline import LiveBaseline
from study.gate.elements import same_bits
from study.gate.launcher import ResultChecker
from study.gate.observation import Observation, fill_leftovers
from study.targets.protocol import WrongResult


class Work:
    """`draw()` gives named inputs, and `work(empty, **inputs)` returns a tensor, several or None."""

    def __init__(self, draw, work, seed=0):
        self.draw, self.work, self.seed, self.calls = draw, work, seed, 0

    def __call__(self, disturbance):
        self.calls += 1
        torch.manual_seed(self.seed)
        inputs, empties = self.draw(), []
        if disturbance.inputs:
            disturbance.inputs(list(inputs.values()))
        before = {name: each.clone() for name, each in inputs.items()}

        def empty(*shape, dtype=torch.float32):
            empties.append(torch.empty(shape, dtype=dtype))
            fill_leftovers(empties[-1], disturbance.leftovers)
            return empties[-1]

        results = self.work(empty, **inputs)
        results = [results] if isinstance(results, torch.Tensor) else results or []
        others = {name: each for name, each in inputs.items() if not any(each is one for one in results)}
        kept = frozenset(name for name, each in others.items() if same_bits(each, before[name]))
        return Observation(
            {f"out{place or ''}": each for place, each in enumerate(results)},
            {name: each for name, each in others.items() if name not in kept},
            kept,
            input_types=frozenset(each.dtype for each in inputs.values()),
            reads_leftovers=bool(empties),
        )


def refusal(checker, cell):
    try:
        checker.check(cell)
    except WrongResult as error:
        return str(error)
    return ""


def judged(draw, right, cell, tolerance=None):
    return refusal(
        ResultChecker(LiveBaseline(Work(draw, right)), "the baseline", tolerance), Work(draw, cell)
    )
