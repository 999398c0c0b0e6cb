"""The real compiler and library under kernels whose traffic can be counted by hand."""

import dataclasses

import numpy as np
import pytest

from study.estimate.standalone import estimate_alone, summarize
from study.targets.ascend_model.model import instructions
from study.targets.ascend_model.model import trace as tracing
from study.targets.ascend_model.model.ir import NotModelled
from study.targets.ascend_model.model.prices import TimeCause
from study.targets.protocol import NotLaunchable
from tests.study.targets.ascend_model.model.launches import CORES, estimate, fact, model, plan_of, us

pytestmark = pytest.mark.slow


def copy(programs, tile=8192, **changes):
    return estimate(
        "copy", programs, **{"size": programs * tile, "shift": 0, "pitch": tile, "TILE": tile, **changes}
    )


def share(found, *causes):
    return sum(part for (_, cause), part in found.shares.items() if cause in causes)


def test_a_copy_is_one_burst_each_way():
    found = copy(4)
    assert (fact(found, "dma_bursts"), fact(found, "dma_bursts_of_32768_bytes")) == (2, 2)
    assert fact(found, "scalar_global_stores") == fact(found, "vector_instructions") == 0


def test_the_last_program_moves_only_its_tail():
    found = copy(4, size=3 * 8192 + 16)
    assert (fact(found, "dma_bursts_of_32768_bytes"), fact(found, "dma_bursts_of_64_bytes")) == (1.5, 0.5)


def long_programs(count, chip=None):
    return us(estimate("online_softmax", count, chip=chip, size=100 * 2048, TILE=2048))


def test_programs_beyond_the_cores_run_in_waves():
    one, just_over, two = map(long_programs, (CORES, CORES + 1, 2 * CORES))
    assert just_over == pytest.approx(two, rel=0.05)
    assert two == pytest.approx(2 * one, rel=0.05)


def test_a_chip_with_fewer_cores_needs_more_waves():
    assert long_programs(CORES, "910B3") > 1.8 * long_programs(CORES, "910B2")


def test_misaligned_transfers_cost_more():
    assert us(copy(1, 32768, shift=16)) > 1.03 * us(copy(1, 32768, shift=128))


def test_cores_that_read_the_same_bytes_slow_each_other():
    same, apart = copy(4 * CORES, pitch=0), copy(4 * CORES)
    assert share(apart, TimeCause.LOAD_SHARING) == 0 < share(same, TimeCause.LOAD_SHARING)
    assert us(same) > us(apart)


def test_atomics_on_one_line_take_turns():
    same, apart = (estimate("accumulate", 20 * CORES, pitch=pitch, TILE=128) for pitch in (0, 128))
    assert share(apart, TimeCause.ATOMIC) > 0
    assert us(same) > us(apart)


def test_a_gather_costs_what_its_indices_make_the_scalar_cache_miss():
    near, far = (estimate("gather", 2, slots=slots, TILE=256) for slots in ("*i32", "*i32=random:1000000"))
    assert fact(near, "scalar_global_loads") == fact(far, "scalar_global_loads") == 256
    assert us(far) > 4 * us(near)


def test_a_loop_runs_as_often_as_memory_says_and_that_is_stated():
    summary = summarize(model(), plan_of("ragged_sum", 2, lengths="*i32=2560,512", TILE=256))
    assert fact(summary, "dma_bursts_of_1024_bytes") == (10 + 2) / 2
    assert "lengths is read on line" in summary.assumptions[0] and "2560,512" in summary.assumptions[0]


def test_time_grows_with_the_trips_of_a_loop_that_carries_values():
    short, middle, long = (us(estimate("online_softmax", 1, size=n * 2048, TILE=2048)) for n in (10, 20, 30))
    assert long - middle == pytest.approx(middle - short, rel=0.02)


@pytest.mark.parametrize("which", ["cumsum", "sort", "argmax", "functions", "integers", "transpose"])
def test_more_work_takes_longer(which):
    plain, busy = (estimate("assorted", 8, WHICH=name, TILE=1024) for name in ("nothing", which))
    assert us(busy) > us(plain)
    assert sum(busy.shares.values()) == pytest.approx(1)


def test_tracing_a_part_of_the_programs_agrees_with_tracing_all_and_says_so(monkeypatch):
    whole = copy(1000, size=999 * 8192 + 16)
    monkeypatch.setattr(tracing, "_STEP_BUDGET", 3000)
    part = copy(1000, size=999 * 8192 + 16)
    assert not whole.timing.warnings and "programs were traced" in part.timing.warnings[0]
    assert us(part) == pytest.approx(us(whole), rel=0.02)


def test_a_kernels_name_changes_nothing():
    plan = plan_of("assorted", 8, WHICH="functions", TILE=1024)
    renamed = dataclasses.replace(plan, kernel="other", source=plan.source.replace("assorted", "other"))
    assert estimate_alone(model(), renamed).timing == estimate_alone(model(), plan).timing


def test_an_unknown_instruction_is_named(monkeypatch):
    monkeypatch.delitem(instructions._FORMS, "VEXP")
    with pytest.raises(NotModelled, match=r"line \d+: .* instruction VEXP\.f32"):
        estimate("online_softmax", 1, size=4096, TILE=2048)


def test_the_matrix_unit_is_refused():
    with pytest.raises(NotModelled, match="matrix"):
        estimate("product", 1, x="*fp16", TILE=32)


def test_too_many_programs_are_refused():
    with pytest.raises(NotLaunchable, match="65,535"):
        copy(65536, 16)


@pytest.mark.parametrize(("programs", "tile"), [(1, 64), (8, 8192), (CORES, 8192), (20 * CORES, 8192)])
def test_a_compiled_copy_is_no_faster_than_the_floor_and_a_good_one_is_near_it(programs, tile):
    ratio = us(copy(programs, tile)) / np.median(model().copy_us(2 * 4 * programs * tile))
    assert 1 <= ratio < (1.5 if programs <= CORES else 3)


def test_idle_programs_delay_a_busy_one_by_half_their_dispatch():
    alone, among_idle = (
        us(estimate("ragged_stream", programs, lengths="*i32=16" + ",0" * 47, TILE=4096))
        for programs in (1, 47)
    )
    assert among_idle - alone == pytest.approx(23 * 0.0372, rel=0.02)


def test_masks_cost_once_a_launch_and_a_speedup_has_a_range_of_its_own():
    masked, bare = (estimate("masked_or_not", 8, size=8192, MASKED=flag, TILE=1024) for flag in (1, 0))
    assert share(bare, TimeCause.MASKS) == 0
    assert 0.13 < share(masked, TimeCause.MASKS) * us(masked) < 0.35
    low, high = np.percentile(np.divide(masked.timing.samples_us, bare.timing.samples_us), [5, 95])
    assert high / low > 1.4


def test_the_answer_gives_the_floor_and_a_remedy_for_each_main_cause():
    found = copy(20 * CORES, 256)
    assert found.floor[0] == 2 * 4 * 256 * 20 * CORES and found.floor[1] < us(found) / 5
    assert "Launch fewer programs" in found.explanation()
    assert all(found.adviser.advice(0, cause).remedy for cause in TimeCause)


def test_a_core_of_a_910b4_loads_more_slowly_than_it_stores():
    def load_over_store(chip):
        found = estimate("copy", 1, chip=chip, size=32768, shift=0, pitch=32768, TILE=32768)
        return share(found, TimeCause.LOAD_BYTES) / share(found, TimeCause.STORE_BYTES)

    assert load_over_store("910B4-1") == pytest.approx(1, rel=0.01)
    assert load_over_store("910B4") > 1.5
