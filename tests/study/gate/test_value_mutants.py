"""The gate through real launchers: a part of the faults of value, and what only a launcher can get wrong."""

import pytest
import torch

from study.targets.protocol import WrongResult
from tests.study.gate.value_mutants import Judge, opened, verdicts
from variants.launcher.options import Call, LauncherOptions

pytestmark = pytest.mark.slow

LAUNCHERS = """
import torch, triton, triton.language as tl

@triton.jit
def add(x, out, count):
    at = tl.arange(0, 128)
    tl.atomic_add(out + at, tl.load(x + at), at < count)

@triton.jit
def copy(x, out, count):
    at = tl.arange(0, 128)
    tl.store(out + at, tl.load(x + at), at < count)

def unzeroed(device, bug=False):
    x, out = torch.randn(128), (torch.empty if bug else torch.zeros)(128)
    add[(2,)](x, out, 128)
    return out

def unwritten(device, bug=False):
    x, out = torch.randn(128), (torch.empty if bug else torch.zeros)(128)
    copy[(1,)](x, out, 100)
    return out

def unwritten_truths(device, bug=False):
    x, out = torch.arange(128) % 3 == 0, torch.empty(128, dtype=torch.bool)
    copy[(1,)](x, out, 127 if bug else 128)
    return out

def neighbour(device, bug=False):
    x, both = torch.randn(128), torch.randn(2, 100)
    copy[(1,)](x, both, 101 if bug else 100)
    return both[0]

def neighbour_in_an_operation(device, bug=False):
    x, both = torch.randn(128), torch.randn(2, 100)
    return lambda: (copy[(1,)](x, both, 101 if bug else 100), both[0])
"""


@pytest.fixture(scope="module")
def target():
    return opened("cuda" if torch.cuda.is_available() else "ascend-model")


@pytest.mark.parametrize(
    "choice", [("norm", "bfloat16", "bfloat16", True), ("optimizer", "float16", "float32", False)], ids=str
)
def test_faults_of_value_are_told_from_right_rewrites(target, choice):
    assert not [each for each in verdicts(target, *choice) if bool(each.refusal) != each.wrong]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("unzeroed", "depends on what torch.empty held"),
        ("unwritten", "depends on what torch.empty held"),
        ("unwritten_truths", "depends on what torch.empty held"),
        ("neighbour", "the rest of out: changed"),
        ("neighbour_in_an_operation", "the rest of both: changed"),
    ],
)
def test_memory_that_is_not_the_cells_own(tmp_path, name, words):
    (tmp_path / "faults.py").write_text(LAUNCHERS)
    judge = Judge(opened("ascend-model"), LauncherOptions(launcher=f"{tmp_path / 'faults.py'}:{name}"))
    right, wrong = (Call(str(bug), "default", (("bug", bug),)) for bug in (False, True))
    with judge.launcher.surroundings:
        assert not judge.gate(right, right).warnings
        with pytest.raises(WrongResult, match=words):
            judge.gate(wrong, right)
