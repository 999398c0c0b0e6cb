import re

import numpy as np
import pytest

from study.targets.ascend_model.model.constants import constants, data, draw, error_spreads, find_chip
from variants.errors import InputError


def test_every_constant_has_a_known_source_and_a_range_around_it():
    sources = data()["sources"]
    for name, constant in constants().items():
        assert re.match(r"[A-Z]+", constant.source)[0] in sources, name
        assert 0 < constant.low <= constant.value <= constant.high, name
        assert constant.mark != "U" or constant.high >= 2 * constant.low, f"{name} is unknown, yet narrow"


def test_draws_fill_each_range_around_its_median():
    draws = draw(1000, 0)
    for name, constant in constants().items():
        values = draws[name]
        expected = [constant.low, constant.value, constant.high]
        assert np.percentile(values, [0, 50, 100]) == pytest.approx(expected, rel=0.01), name


def test_each_cause_of_time_is_spread_as_far_as_its_error():
    draws = draw(1000, 0)
    for cause, spread in error_spreads().items():
        assert np.log(draws[f"error.{cause}"]).std() == pytest.approx(spread, rel=0.01)
        assert any(constant.error == f"error.{cause}" for constant in constants().values())


@pytest.mark.parametrize("count", [200, 201, 1000])
def test_draws_are_seeded_and_have_no_chance_correlations(count):
    first, again, other = draw(count, 1), draw(count, 1), draw(count, 2)
    assert (first["dma.burst"] == again["dma.burst"]).all()
    assert abs(np.corrcoef(first["dma.burst"], other["dma.burst"])[0, 1]) < 0.3
    correlations = np.corrcoef([np.log(row) for name, row in first.items() if name.startswith("error.")])
    assert abs(np.triu(correlations, 1)).max() < 0.2 / count**0.5


def test_another_chip_is_refused_by_name():
    assert find_chip(" 910b3") == find_chip("Ascend910B3")
    with pytest.raises(InputError, match=r"'Ascend310P3'.*Ascend910B3"):
        find_chip("Ascend310P3")
