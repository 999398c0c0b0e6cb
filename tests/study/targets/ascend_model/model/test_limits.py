"""What the whole chip can do: bandwidth, L2 and handing out programs."""

import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from tests.study.targets.ascend_model.model.launches import CORES, estimate, fact, us

pytestmark = pytest.mark.slow

TILE = 8192
MIB = 1 << 20
# The vendor's figures: vector cores, MHz, main memory's peak in GB/s, and L2 in bytes.
CHIPS = {"910_9392": (48, 1800, 1800, 192 * MIB), "910B4": (40, 1650, 800, 96 * MIB)}
L2_PEAK = 5200


def stream(programs, mebibytes, passes=1, store=False, **where):
    size = mebibytes * MIB // 4
    return estimate("stream", programs, size=size, passes=passes, STORE=store, TILE=TILE, **where)


@settings(max_examples=12, phases=[Phase.explicit, Phase.generate])
@example(programs=48, mebibytes=256, passes=1, store=True, chip="910_9392", cache="cold")
@given(
    programs=st.integers(1, 200),
    mebibytes=st.integers(1, 128),
    passes=st.integers(1, 3),
    store=st.booleans(),
    chip=st.sampled_from(list(CHIPS)),
    cache=st.sampled_from(["warm", "cold"]),
)
def test_no_draw_beats_a_physical_limit(programs, mebibytes, passes, store, chip, cache):
    cores, clock_mhz, main_peak, l2_bytes = CHIPS[chip]
    data_bytes = mebibytes * MIB * (1 + store)
    # Programs that take turns on the cores may find their own part of the data in L2 at a later pass.
    missed_bytes = max(data_bytes - l2_bytes, 0) * (passes if programs <= cores else 1)
    missed_bytes += min(data_bytes, l2_bytes) * (cache == "cold")
    repeats = 0 if store else passes * data_bytes / 256
    fastest_us = min(stream(programs, mebibytes, passes, store, chip=chip, cache=cache).timing.samples_us)
    assert fastest_us >= missed_bytes / main_peak / 1000
    assert fastest_us >= passes * data_bytes / L2_PEAK / 1000
    assert fastest_us >= repeats / min(cores, programs) / clock_mhz


def test_data_read_again_is_in_l2_only_if_it_fits():
    def second_pass(mebibytes):
        once, twice = (us(stream(CORES, mebibytes, passes, cache="cold")) for passes in (1, 2))
        return twice / once - 1

    assert second_pass(256) == pytest.approx(1, rel=0.05)
    assert second_pass(96) < 0.5


def test_l2_is_half_as_large_on_a_910b4():
    def gain_from_l2(chip):
        cold, warm = (us(stream(40, 56, store=True, chip=chip, cache=cache)) for cache in ("cold", "warm"))
        return cold / warm

    assert gain_from_l2("910B4") < 1.05 and gain_from_l2("910B3") > 2


def test_idle_programs_take_no_bandwidth():
    lengths = "*i32=1024" + ",0" * 47
    alone, among_idle = (
        us(estimate("ragged_stream", programs, cache="cold", lengths=lengths, TILE=4096))
        for programs in (1, 48)
    )
    assert among_idle == pytest.approx(alone, rel=0.05)


@pytest.mark.parametrize("chip", ["910B2", "910B3"])
@pytest.mark.parametrize(("arguments", "each_ns"), [(1, (35, 39)), (2, (67, 81))])
def test_small_programs_are_handed_out_at_one_rate_for_the_whole_chip(chip, arguments, each_ns):
    # Triton takes an argument that is 1 out of the launch.
    found = estimate("many_arguments", 4000, chip=chip, **dict.fromkeys("abcdef", arguments))
    assert fact(found, "dma_bursts") == 1
    assert each_ns[0] < us(found) * 1000 / 4000 < each_ns[1]
