import pytest

from study.targets.protocol import DoesNotFit
from tests.study.targets.ascend_model.model.launches import estimate

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("kernel", "tile", "change"),
    [("bump", 48000, "with multibuffer=False"), ("running_maximum", 16384, "with propagate_nan")],
)
def test_a_kernel_that_overflows_is_estimated_in_a_form_that_fits_and_that_is_said(kernel, tile, change):
    (warning,) = estimate(kernel, 1, steps=4, TILE=tile).timing.warnings
    assert "UB overflow" in warning and f"Estimated {change}" in warning
    assert not estimate(kernel, 1, steps=4, TILE=1024).timing.warnings


def test_a_kernel_that_fits_in_no_form_is_refused():
    with pytest.raises(DoesNotFit, match="UB overflow"):
        estimate("running_maximum", 1, steps=4, TILE=65536)
