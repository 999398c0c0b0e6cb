"""Each known weakness is told, and widens the range its way; the same kernel without it is left alone."""

import numpy as np
import pytest

from tests.study.targets.ascend_model.model.launches import estimate, us

pytestmark = pytest.mark.slow
MIB = 1 << 20


def filling_l2(mebibytes):
    return {"size": mebibytes * MIB // 8, "passes": 1, "STORE": True, "TILE": 8192}


@pytest.mark.parametrize(
    ("kernel", "programs", "weak", "sound", "words", "published"),
    [
        ("least_of_span", 1, {"edges": "*i64=0,32"}, {"edges": "*i32=0,32"}, "64-bit integers", 1 / 8),
        ("scatter", 2, {"slots": "*i32=random:4096"}, {"slots": "*i32"}, "scattered addresses", 3),
        ("masked_rows", 1, {"WIDTH": 4}, {"WIDTH": 8}, "rows are under 32 bytes", 2),
        ("loaded_rows", 1, {"WIDTH": 25}, {"WIDTH": 24}, "no multiple of 32 bytes", 2),
        ("stream", 48, filling_l2(144), filling_l2(64), "nearly fills the L2", 2),
    ],
)
def test_a_weakness_is_told_and_the_range_reaches_it(kernel, programs, weak, sound, words, published):
    common = {"masked_rows": {"rows": 2, "pitch": 64}, "loaded_rows": {}}.get(kernel, {"TILE": 1024})
    found, plain = (estimate(kernel, programs, **common | changes) for changes in (weak, sound))
    [caution] = found.timing.cautions
    assert found.timing.unsure and words in caution and caution in found.explanation()
    assert not plain.timing.unsure and not plain.timing.cautions
    low, high = np.percentile(found.timing.samples_us, [5, 95])
    assert low < published * us(found) < high
    assert us(found) == pytest.approx(found.launch.central_us)


def test_a_gather_by_wide_indices_is_not_taken_for_wide_arithmetic():
    assert not estimate("gather", 2, slots="*i64", TILE=256).timing.unsure
