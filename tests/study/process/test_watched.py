import os

import pytest

from study.process.forking import Crashed
from study.process.watched import WatchedTarget
from study.subjects.fitting import first_fit
from study.targets.protocol import DoesNotFit, Request, Unsupported
from tests.study.run.driving import fake_targets
from tests.study.run.tiny import FAMILY, Shape
from variants.errors import UnsupportedInput
from variants.family.planning import Machine, candidate_plans
from variants.family.workloads import make_inputs


@pytest.fixture(scope="module")
def target():
    with fake_targets(), WatchedTarget("fake", Request()) as opened:
        yield opened


def plans(cell=(), tile=None):
    return candidate_plans(FAMILY, Shape(), cell, Machine("cuda", 4), tile=tile)


def process_id(_):
    return os.getpid()


def leave(_):
    os._exit(3)


def test_the_first_plan_that_fits_is_taken(target):
    def refusing():
        raise UnsupportedInput("not this one")
        yield

    assert first_fit(target, plans())[0].tile == 32
    with pytest.raises(DoesNotFit):
        first_fit(target, plans(tile=64))
    with pytest.raises(Unsupported, match="not this one"):
        first_fit(target, refusing())


def test_a_lost_process_is_replaced(target):
    first = target.apply(process_id)
    with pytest.raises(Crashed, match="exit status 3"):
        target.apply(leave)
    assert target.apply(process_id) not in (first, os.getpid())


def test_cells_share_one_placed_copy_of_the_inputs(target):
    inputs = make_inputs(FAMILY, Shape(), seed=0)
    first, second = (target.call("explain", next(plans(cell, 16)), inputs) for cell in ((), ("a",)))
    assert (first[0], second[0]) == ("tiny__baseline", "tiny__a")
    assert first[1:] == second[1:]
