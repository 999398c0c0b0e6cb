import dataclasses

import pytest

from study.targets.npu.profile import read_timing
from study.targets.protocol import CellFailure
from tests.study.targets.npu.profiles import Task, write_profile

PROGRAMS = 100
LAUNCH, MARK, FLUSH = Task("copy", 16.0, PROGRAMS), Task("ablate_mark", 1.0, 1), Task("copy", 150.0, 48)


def timing_of(folder, calls, programs=PROGRAMS, **how):
    """A call is a task or a list of them."""
    calls = [call if isinstance(call, list) else [call] for call in calls]
    write_profile(folder, [task for call in calls for task in (FLUSH, MARK, *call, MARK)], **how)
    return read_timing(folder, programs)


@pytest.mark.parametrize("block_header", ["Block Num", "Block Dim"])
def test_only_the_last_calls_count_in_their_order(tmp_path, block_header):
    launches = [Task("copy", 100.0 + index, 100) for index in range(40)]
    timing = timing_of(tmp_path, launches, block_header=block_header)
    assert timing.samples_us == tuple(range(110, 140))
    assert (timing.warnings, timing.forced) == ((), {})


def test_an_operation_is_split_by_kernel(tmp_path):
    timing = timing_of(tmp_path, [[Task("sum", 5.0, 1), LAUNCH, Task("sum", 7.0, 1)]] * 40, programs=0)
    assert [(each.name, each.calls, each.us) for each in timing.kernels] == [("sum", 2, 12), ("copy", 1, 16)]
    assert (set(timing.samples_us), timing.warnings, timing.forced) == ({28}, (), {})


def test_pipes_are_given_as_times_and_ratios(tmp_path):
    facts = {fact.name: fact.value for fact in timing_of(tmp_path, [LAUNCH] * 40).facts}
    assert [facts[f"pipe.{pipe}"] for pipe in ("vector", "scalar", "load", "store")] == [4, 8, 2, 1]
    assert (facts["scalar_busy"], facts["launched_blocks"]) == (0.5, 100)


def test_a_kernel_has_each_pipes_share_of_its_time(tmp_path):
    [kernel] = timing_of(tmp_path, [LAUNCH] * 40).kernels
    assert kernel.facts == {"busy.vector": 0.25, "busy.scalar": 0.5, "busy.load": 0.125, "busy.store": 0.0625}


def test_the_summary_serves_where_the_details_are_missing(tmp_path):
    expected = timing_of(tmp_path, [LAUNCH] * 40)
    next(tmp_path.rglob("kernel_details.csv")).unlink()
    assert read_timing(tmp_path, PROGRAMS) == expected


def test_fewer_blocks_than_programs_mean_block_mapping(tmp_path):
    assert set(timing_of(tmp_path, [Task("copy", 16.0, 48)] * 40).forced) == {"block-mapping"}


@pytest.mark.parametrize(
    ("tasks", "warning"),
    [
        ([dataclasses.replace(LAUNCH, blocks=0)] * 40, "block mapping cannot be ruled out"),
        ([dataclasses.replace(LAUNCH, counter_scale=307)] * 40, "absent or corrupt"),
        ([LAUNCH, dataclasses.replace(LAUNCH, duration_us=30)] * 20, "spans more than 20%"),
    ],
)
def test_doubts_become_warnings(tmp_path, tasks, warning):
    timing = timing_of(tmp_path, tasks)
    assert [warning in text for text in timing.warnings] == [True]
    assert not timing.forced


@pytest.mark.parametrize(
    ("tasks", "parsed", "message"),
    [
        ([LAUNCH] * 40, False, "wrote no kernel_details.csv.*msprof --export"),
        ([LAUNCH] * 39, True, "lacks some of the 40 calls"),
        ([LAUNCH] * 39 + [[]], True, "lacks some of the 40 calls"),
        ([LAUNCH] * 39 + [Task("copy", 0.0, 100)], True, "not positive"),
    ],
)
def test_a_bad_profile_is_refused_and_kept(tmp_path, tasks, parsed, message):
    with pytest.raises(CellFailure, match=f"{message}.*kept in .*{tmp_path.name}"):
        timing_of(tmp_path, tasks, parsed=parsed)
    assert list(tmp_path.rglob("stars_soc.data*"))


def test_a_table_cut_off_in_a_row_is_refused(tmp_path):
    write_profile(tmp_path, [LAUNCH] * 40)
    table = next(tmp_path.rglob("kernel_details.csv"))
    table.write_bytes(table.read_bytes()[:-150])
    with pytest.raises(CellFailure, match="cannot be read"):
        read_timing(tmp_path, PROGRAMS)
