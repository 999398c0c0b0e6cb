import pytest

from study.targets.ascend_model.estimator import open_target
from study.targets.protocol import Request, WrongResult
from tests.study.gate.mutants import FAULTS, ODDITIES, SMALL, SQUARE, mutants, verdict

pytestmark = pytest.mark.slow

QUICK = list(mutants((SMALL, SQUARE)))[::5]


@pytest.fixture(scope="module")
def target():
    return open_target(Request(compiler="released"))


@pytest.mark.parametrize("mutant", QUICK, ids=str)
def test_the_gate_tells_wrong_kernels_from_odd_ones(target, mutant):
    found = verdict(target, mutant)
    assert isinstance(found, WrongResult) == mutant.wrong, found


def test_the_whole_set_has_every_kind_and_enough_wrong_kernels():
    everything = list(mutants())
    assert {mutant.kind for mutant in everything} == {*FAULTS, *ODDITIES}
    assert sum(mutant.wrong for mutant in everything) >= 200
