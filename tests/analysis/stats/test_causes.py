"""A reason is a fact that moves with the time, and by enough."""

import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from analysis.report.answer_tables import cells_table
from analysis.report.finding import sentences
from analysis.report.reasons import reason
from analysis.report.terminal import print_report
from analysis.report.write import write_report
from analysis.results import Cost, KernelTime, ToggleInfo
from analysis.stats.evidence import leads
from analysis.stats.kernel_rules import FACTS, WORK_OF
from tests.analysis.synthetic import attributed, cells_of, measured

FULL = {"registers": 32, "warps": 4, "occupancy": 1.0, "programs": 8448, "resident_programs": 2112}


def kernel(us, name="k", calls=1, **facts):
    return KernelTime(
        name, calls, us, facts=FULL | {key.replace("busy_", "busy."): facts[key] for key in facts}
    )


def study(toggles, kernels_of, facts_of=lambda on: [], time_us=None):
    """`kernels_of` gives a cell's kernels for the toggles that are on."""
    cells = {"+".join(on) or "baseline": on for on, _ in cells_of(toggles)}
    kernels = {("small", name): tuple(kernels_of(on)) for name, on in cells.items()}
    rows = [(name, *fact) for name, on in cells.items() for fact in facts_of(on)]
    facts = pd.DataFrame(rows, columns=["cell", "name", "value", "unit"])
    total_us = time_us or (lambda on: sum(each.us for each in kernels_of(on)))
    return measured(toggles, total_us, noise=0.001, kernels=kernels, facts=facts)


def why(off, on, **options):
    return reason(attributed(study("a", lambda toggles: on if toggles else off, **options)), "a")


SPILLS = [kernel(50, "forward"), kernel(900, "backward", registers=255, spills=412)]
NO_SPILLS = [kernel(50, "forward"), kernel(300, "backward", registers=168, spills=0)]


def test_the_reason_names_the_kernel_the_fact_and_both_values():
    assert why(SPILLS, NO_SPILLS) == "spills in `backward` fall from 412 to 0"


def test_a_loss_has_its_values_from_off_to_on():
    assert why(NO_SPILLS, SPILLS) == "spills in `backward` rise from 0 to 412"


@pytest.mark.parametrize(
    ("off", "on"),
    [
        # Too small a change for the gain.
        ([kernel(300, registers=128, spills=2)], [kernel(100, registers=128, spills=0)]),
        ([kernel(300, dram_bytes=110, busy_dram=0.8)], [kernel(100, dram_bytes=100, busy_dram=0.8)]),
        # In a kernel whose time stayed.
        ([kernel(50, "x", spills=99), kernel(300)], [kernel(50, "x", spills=0), kernel(100)]),
        # The unit that does this work was not the limit.
        (
            [kernel(110, instructions=200, busy_issue=0.3, busy_dram=0.9)],
            [kernel(100, instructions=100, busy_issue=0.2, busy_dram=0.9)],
        ),
        # There were warps enough already.
        ([kernel(200, occupancy=0.5)], [kernel(100, occupancy=1.0)]),
        # Without counters, the code that freed these registers may itself be the gain.
        ([kernel(200, registers=128, occupancy=0.25)], [kernel(100, registers=64, occupancy=0.5)]),
        # The launch that went was a short one.
        ([kernel(2, "cast"), kernel(900, "slow")], [kernel(100, "quick")]),
    ],
)
def test_a_fact_that_merely_moves_is_no_reason(off, on):
    assert why(off, on) == "no reason found"


def test_time_that_is_saved_between_kernels_has_no_reason_in_them():
    off, on = [kernel(100, spills=50)], [kernel(95, spills=0)]
    assert why(off, on, time_us=lambda toggles: 50 if toggles else 100) == "no reason found"


def test_a_fact_that_moves_in_vain_elsewhere_in_the_grid_is_no_reason():
    def kernels(on):
        return [kernel(100 if "a" in on else 200, occupancy=0.02 * 2 ** len(on))]

    assert reason(attributed(study("abc", kernels)), "a") == "no reason found"
    assert reason(attributed(study("a", kernels)), "a") == "occupancy in `k` rises from 2% to 4%"


@pytest.mark.parametrize(
    ("off", "on", "said"),
    [
        ([kernel(40, "add"), kernel(45)], [kernel(50)], "launches fall from 2 to 1"),
        (
            [kernel(51, coalescing=1 / 16, access_size=1, dram_bytes=1.8e7, busy_l1=0.35)],
            [kernel(10, coalescing=1.0, access_size=16, dram_bytes=1.7e7, busy_l1=0.15)],
            "a thread's bytes per access in `k` rise from 1 to 16",
        ),
        (
            [kernel(1243, busy_l1=0.94, busy_tensor=0.01, l1_cycles=3e8)],
            [kernel(89, busy_l1=0.5, busy_tensor=0.4, l1_cycles=1e7)],
            "the tensor cores' use in `k` rises from 1% to 40%",
        ),
        (
            [kernel(62, asynchronous_loads=0)],
            [kernel(32, asynchronous_loads=32)],
            "pipelined loads in `k` rise from 0 to 32",
        ),
        (
            [kernel(305, coalescing=0.5, requested_bytes=2.7e9, l2_bytes=3e9, busy_l2=0.64, busy_l1=0.4)],
            [kernel(141, coalescing=0.95, requested_bytes=1.35e9, l2_bytes=1.44e9, busy_l2=0.66)],
            "bytes through L2 in `k` fall from 3.00 GB to 1.44 GB",
        ),
        (
            [kernel(1431, active_threads=8, special_instructions=168e6, busy_special=0.9, busy_issue=0.5)],
            [kernel(359, active_threads=32, special_instructions=42e6, busy_special=0.9, busy_issue=0.5)],
            "a warp's active threads in `k` rise from 8.00 to 32.0",
        ),
        (
            [
                kernel(
                    1431, fp64_instructions=168e6, special_instructions=168e6, busy_special=0.9, busy_fp64=0.2
                )
            ],
            [kernel(256, fp64_instructions=0, special_instructions=0, busy_issue=0.9)],
            "float64 instructions in `k` fall from 168 million to 0",
        ),
        (
            [kernel(345, l1_cycles=74e6, instructions=180e6, busy_l1=0.82, busy_issue=0.5)],
            [kernel(188, l1_cycles=40e6, instructions=98e6, busy_l1=0.81, busy_issue=0.5)],
            "instructions in `k` fall from 180 million to 98.0 million",
        ),
        (
            [kernel(200, registers=128, occupancy=0.25, busy_dram=0.3)],
            [kernel(100, registers=64, occupancy=0.5, busy_dram=0.6)],
            "occupancy in `k` rises from 25% to 50%",
        ),
        ([kernel(640, calls=64)], [kernel(30)], "launches in `k` fall from 64 to 1"),
        ([kernel(243, programs=32)], [kernel(32, programs=2112)], "programs in `k` rise from 32 to 2,112"),
        ([kernel(320, programs=524288)], [kernel(46)], "programs in `k` fall from 524,288 to 8,448"),
        (
            [kernel(300, "old", spills=80)],
            [kernel(100, "new", spills=0)],
            "spills in `new` fall from 80 to 0",
        ),
        (
            [kernel(363, coalescing=0.125, l2_bytes=1.5e9, busy_l2=0.6)],
            [kernel(50, coalescing=1.0, l2_bytes=2e8, busy_l2=0.3)],
            "coalescing in `k` rises from 12% to 100%",
        ),
        (
            [
                kernel(9, "x", dram_bytes=2e7, busy_dram=0.8),
                kernel(9, dram_bytes=2e7, busy_dram=0.8),
                kernel(9, "y", dram_bytes=2e7, busy_dram=0.8),
            ],
            [
                kernel(5, "x", dram_bytes=1e7, busy_dram=0.8),
                kernel(5, dram_bytes=1e7, busy_dram=0.8),
                kernel(5, "y", dram_bytes=1e7, busy_dram=0.8),
            ],
            "bytes to and from memory fall from 60.0 MB to 30.0 MB",
        ),
        (
            [KernelTime("k", 1, 100, facts={"busy.scalar": 0.9, "busy.load": 0.5})],
            [KernelTime("k", 1, 40, facts={"busy.scalar": 0.1, "busy.load": 0.9})],
            "the scalar pipe's work in `k` falls from 90.0 µs to 4.00 µs",
        ),
    ],
)
def test_reasons(off, on, said):
    assert why(off, on) == said


def test_the_models_reason_is_the_cause_that_fell_and_the_line_where_it_did():
    def costs(shift, remainder_us):
        stays = Cost("scalar work", 90, 5 + shift, "y = f(x)", "ops.py")
        return stays, Cost("scalar work", remainder_us, 9 + shift, "i % n", "ops.py", "integer `%`")

    off, on = [KernelTime("k", 1, 150, parts=costs(0, 60))], [KernelTime("k", 1, 90, parts=costs(2, 0))]
    assert (
        why(off, on)
        == "time for scalar work in `k` falls from 150 µs to 90.0 µs, most at ops.py:9 (integer `%`)"
    )


def test_a_diffs_line_says_which_version_it_is_of_or_is_quoted():
    def kernels(on):
        parts = [Cost("scalar work", 90, 7, f"{name} = i % n", "ops.py") for name in "ab" if name not in on]
        return [KernelTime("k", 1, 10 + 90 * len(parts), parts=tuple(parts))]

    changes = [ToggleInfo("a", diff="+a"), ToggleInfo("b", requires=("a",), diff="+b")]
    found = attributed(study(changes, kernels)).leading
    assert reason(found, "a").endswith("most at the old ops.py:7")
    assert reason(found, "b").endswith("most in `b = i % n`")


def test_a_cost_of_the_launch_comes_with_its_programs_and_a_part_says_how_much_it_is():
    off = [KernelTime("k", 1, 110, launch_grid=(64, 16), parts=(Cost("dispatch", 42),))]
    on = [KernelTime("k", 1, 10, launch_grid=(48,), parts=(Cost("dispatch", 2),))]
    assert why(off, on).endswith("to 2.00 µs, as programs go from 1,024 to 48, which explains 40%")


def test_more_cores_are_the_reason_where_every_cost_falls_with_them():
    def on_cores(cores):
        return [
            KernelTime(
                "k", 1, 4000 / cores, facts={"busy_cores": cores}, parts=(Cost("scalar work", 4000 / cores),)
            )
        ]

    found = attributed(study("a", lambda on: on_cores(40 if on else 10)))
    assert [(each.fact, each.off, each.on) for each in found.causes["a"]] == [("busy_cores", 10, 40)]


def test_a_kernel_is_the_same_one_whether_or_not_another_toggle_fuses_it():
    def kernels(on):
        own = kernel(100 if "a" in on else 300, spills=0 if "a" in on else 90)
        return [own] if "b" in on else [kernel(20, "add"), own]

    assert attributed(study("ab", kernels)).causes["a"][0].explains == 1


def test_a_level_has_the_reason_of_the_move_to_it():
    levels = [ToggleInfo(f"W={n}", "", (), (f"W={24 - n}",), "W", n, 4) for n in (8, 16)]
    by_level = {
        (): kernel(300, spills=90),
        ("W=8",): kernel(100, spills=0),
        ("W=16",): kernel(150, spills=30),
    }
    found = attributed(study(levels, lambda on: [by_level[tuple(on)]]))
    assert reason(found, "W") == "spills in `k` fall from 90 to 0"


def test_every_output_has_the_reason_and_an_idle_toggle_has_none(tmp_path, capsys):
    name = "<b>back|ward"
    results = study(
        "ab", lambda on: [kernel(100 if "a" in on else 300, name, spills=0 if "a" in on else 412)]
    )
    print_report(write_report(results, tmp_path, figures=False))
    assert f"spills in `{name}` fall" in " ".join(capsys.readouterr().out.split())
    assert r"spills in `<b>back\|ward` fall from 412 to 0" in (tmp_path / "summary.md").read_text()
    assert "spills in <code>&lt;b&gt;back|ward</code> fall" in (tmp_path / "report.html").read_text()
    causes = json.loads((tmp_path / "attribution.json").read_text())["results"][0]["causes"]
    assert causes["b"] == []
    assert {"fact": "spills", "kernel": name, "line": None, "off": 412, "on": 0}.items() <= causes["a"][
        0
    ].items()


def test_a_lone_toggle_has_its_reason_in_a_sentence_and_counters_are_offered(tmp_path, capsys):
    print_report(write_report(study("a", lambda on: [kernel(1 if on else 2)]), tmp_path, figures=False))
    said = capsys.readouterr().out
    assert "\nWhy: no reason found.\n" in said and "For more: --details or --counters." in said


NAMES = [
    *(name for name in FACTS if name not in ("launches", "tensor_cores")),
    *(f"busy.{unit}" for unit in WORK_OF),
    *("registers", "resident_programs", "local_bytes", "requested_bytes", "mean_load_size"),
]
VALUES = st.sampled_from([0, 0.02, 0.3, 1, 16, 1e9])
KERNELS = st.lists(
    st.builds(
        KernelTime,
        st.sampled_from("abc"),
        st.integers(0, 3),
        st.sampled_from([0, 1, 5, 900]),
        facts=st.fixed_dictionaries({}, optional=dict.fromkeys(NAMES, VALUES)),
    ),
    max_size=3,
    unique_by=lambda each: each.name,
)


@given(KERNELS, KERNELS)
def test_no_fact_saves_more_than_the_slower_cell_takes(slow, fast):
    assert all(0 <= lead.saved_us <= sum(each.us for each in slow) for lead in leads(slow, fast))


def test_without_kernels_the_causes_are_unknown():
    found = attributed(measured("a", lambda on: 1 if on else 2))
    assert found.causes is None and reason(found, "a") == ""


@pytest.mark.parametrize(
    ("fact", "unit", "off", "on", "faster", "said"),
    [
        ("peak_bytes", "bytes", 1e8, 3e8, True, "a costs memory: the peak rises from 100 MB to 300 MB."),
        ("peak_bytes", "bytes", 1e8, 1.05e8, True, ""),
        ("peak_bytes", "bytes", 1e8, 3e8, False, "a costs memory: the peak rises from 100 MB to 300 MB."),
        (
            "error",
            "against the reference",
            2e-7,
            3e-4,
            True,
            "a costs accuracy: the relative error rises from 2.0e-7 to 3.0e-4.",
        ),
        ("error", "against the reference", 2e-7, 9e-7, True, ""),
        (
            "error",
            "against the baseline",
            0,
            3e-4,
            True,
            "a may cost accuracy: results differ from the baseline's by 3.0e-4 of their size.",
        ),
    ],
)
def test_the_answer_says_what_a_gain_costs(fact, unit, off, on, faster, said):
    def facts(toggles):
        return [(fact, on if toggles else off, unit), ("rounding", 8e-6, "")]

    found = attributed(study("a", lambda toggles: [kernel(50 if toggles and faster else 100)], facts))
    assert " ".join(each for each in sentences(found) if "cost" in each) == said


@pytest.mark.parametrize(("us", "busy", "rated"), [(15, 0, True), (300, 0, False), (300, 0.8, True)])
def test_only_a_cell_that_memory_limits_is_rated_against_a_copy(us, busy, rated):
    facts = [("tensor_bytes", 3e7, "bytes"), ("copy_time", 10, "us")]
    found = attributed(study("a", lambda on: [kernel(us, busy_dram=busy)], lambda on: facts))
    assert ("GB/s" in cells_table(found).header) == rated
