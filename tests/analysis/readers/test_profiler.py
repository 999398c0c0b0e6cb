"""The Ascend profiler's CSVs, as launches and as a grid."""

import pytest

from tests.analysis.readers.samples import TIMES_US, read, refusal, times_of

PIPES = "aiv_time(us),aiv_vec_time(us),aiv_scalar_time(us),aiv_mte2_time(us),aiv_mte3_time(us)"
DETAILS = f"Step Id,Name,Type,Start Time(us),Duration(us),Block Num,Input Shapes,aic_mte2_time(us),{PIPES}"
SUMMARY = (
    "Task ID,Op Name,OP Type,Task Start Time(us),Task Duration(us),Block Dim,Input Shapes,"
    f"aic_mte2_time(us),{PIPES}"
)


def row(name, start, duration, blocks=40, counters="5,1,2,3,4"):
    return f'1,{name},{name},{1781169278949190 + start}.744\t,{duration},{blocks},"""32,64""",0.0,{counters}'


def profile(launches, header=DETAILS):
    return "\n".join([header, *(row(name, place, *rest) for place, (name, *rest) in enumerate(launches))])


@pytest.mark.parametrize(
    "text",
    [
        profile([("k__baseline", 9), ("k__a", 7.5)], SUMMARY),
        "Op Name,Op Type,Task Duration(us),Block Dim,\nk__baseline,vector,9,40,\nk__a,vector,7.5,40,\n",
        "Name,Duration(ns)\nk__baseline,9000\nk__a,7500\n",
    ],
)
def test_the_profilers_other_files(tmp_path, text):
    assert times_of(read(tmp_path, text)) == {"baseline": 9, "a": 7.5}


@pytest.mark.parametrize("suffix", ["", "_0", "_mix_aiv", "_1_mix_aic", " aiv", "_0d1d2"])
def test_a_profile_of_generated_kernels_is_a_grid(tmp_path, suffix):
    launches = []
    for cell, us in reversed(TIMES_US.items()):
        name = f"my_norm__{cell.replace('+', '__')}{suffix}"
        for duration in (9 * us, us, us, us, us):
            launches += [("hcom_broadcast__445_0", 3, 0), ("aclnnZero", "N/A", 1), (name, duration)]
    results = read(tmp_path, profile(launches))
    assert times_of(results) == TIMES_US
    assert results.timings[["workload", "kind"]].drop_duplicates().to_numpy().tolist() == [
        ["my_norm", "imported"]
    ]
    assert "block" not in results.timings


def test_a_number_in_a_toggles_name_is_no_suffix(tmp_path):
    text = profile([("k__baseline", 9), ("k__unroll_4", 8)])
    assert times_of(read(tmp_path, text)) == {"baseline": 9, "unroll_4": 8}


def test_a_hashed_name_is_left_out_and_named(tmp_path):
    results = read(tmp_path, profile([("k__baseline", 9), ("k__a", 8), ("k__0x12ab34cd", 7)]))
    assert times_of(results) == {"baseline": 9, "a": 8}
    assert "k__0x12ab34cd" in results.warnings[-1]
    assert "run folder" in results.warnings[-1]


def test_launches_that_differ_widely_are_flagged(tmp_path):
    results = read(tmp_path, profile([("k__baseline", 9), ("k__baseline", 90), ("k__a", 8)]))
    assert "'baseline' differ widely" in results.warnings[-1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (profile([("softmax", 9)]), "no grid: none of its kernels ('softmax')"),
        (profile([("k__baseline", 9)]), "no grid"),
        (profile([("k__baseline", 9), ("k__0x12ab34cd", 7)]), "Pass the run folder"),
        (profile([("k__baseline", 9), ("k__a", 0)]), "row 3"),
        (profile([("k__baseline", 9), ("k__a", 8), ("k__a", 8, 80)]), "mixes workloads"),
        (profile([("k__baseline", 9), ("j__baseline", 8)]), "one family at a time"),
        (profile([("k__baseline", 9), ("k__a", 8)])[:-8], "cut short in row 3"),
        ("OP Type,Core Type,Count,Avg Time(us)\nk__a,AIV,3,9.5\n", "Pass kernel_details.csv"),
    ],
)
def test_profiles_that_are_no_grid_are_refused(tmp_path, content, cause):
    assert cause in refusal(tmp_path, content)


def test_the_header_of_2023_is_known_for_a_profile(tmp_path):
    text = (
        "Step Id,Task ID,Name,Type,Accelerator Core,Start Time(us),Duration(us),Wait Time(us),Block Dim,"
        "Mix Block Dim,Input Shapes,aicore_time(us),aiv_time(us),aiv_vec_fp32_ratio\n"
        '1,7,Add3,Add,AI_VECTOR_CORE,1690000000000900.5,21.25,0,48,0,"""64;64""",0,20.5,0.1\n'
        "1,N/A,hcom_send__3_0,hcom_send_,HCCL,1690000000000100.5,700.5,12.5,0,N/A,N/A,N/A,N/A,N/A\n"
    )
    assert "no grid" in refusal(tmp_path, text)


def test_shapes_that_follow_the_cell_are_pointed_out_and_separate_nothing(tmp_path):
    results = read(tmp_path, profile([("k__baseline", 9), ("k__a", 8)]).replace("32,64", "64,32", 1))
    assert times_of(results) == {"baseline": 9, "a": 8}
    assert "differ in 'Input Shapes'" in results.warnings[-1]
