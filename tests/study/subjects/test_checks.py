"""The gate on right rewrites and false speedups, on a fake card and on a GPU."""

from pathlib import Path

import pytest
import torch

from study.targets.protocol import CannotReplay, CellFailure
from tests.study.run.driving import fake_targets
from tests.study.subjects.test_operations import Study
from variants.errors import AblationError

pytestmark = pytest.mark.slow
CHECKED = Path(__file__).with_name("checked.py")


@pytest.fixture(params=["fake-card", "cuda"])
def target(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    return request.param


@pytest.fixture
def study(tmp_path, monkeypatch):
    made = []
    monkeypatch.chdir(tmp_path)

    def study(target, function, levels="", file=CHECKED.name, **flags):
        flags |= {"vary": (f"v=base,{levels}",)} if levels else {}
        launcher = f"{CHECKED.with_name(file)}:{function}"
        try:
            timing = "back-to-back" if target == "cuda" else None  # it bears other tests on the same GPU
            made.append(Study(target, launcher, timing=timing, **flags))
        except CannotReplay:
            made.append(Study(target, launcher, timing="profiler", **flags))
        return made[-1]

    with fake_targets():
        yield study
    for each in made:
        each.targets.close()


def refusals(study):
    """By level, after a timing of each cell that passed the gate."""
    found = {}
    for name, ready in study.ready.items():
        found[name.removeprefix("v=")] = ready.record.reason
        if ready.time:
            try:
                study.time(name)
            except CellFailure as failure:
                found[name.removeprefix("v=")] = str(failure)
    return {name: reason for name, reason in found.items() if reason}


def assert_refused(study, expected):
    found = refusals(study)
    assert found.keys() == expected.keys(), found
    assert not {name: found[name] for name, words in expected.items() if words not in found[name]}


IGNORES = "ignores the new values of "
CASES = {
    "cached": (
        "ok_buffer,ok_late_setup",
        {
            "bad_by_shape": IGNORES + "x and w",
            "bad_by_address": "",
            "bad_late": "",
            "packed": IGNORES + "w, and uses what it kept from an earlier one. For an input that never",
        },
    ),
    "summed": (
        "ok_copy",
        {
            "bad_zeroed_once": "state is left between calls",
            "bad_zeroed_by_launcher": "needs total as the launcher",
        },
    ),
    "accumulating": ("ok_order", {}),
    "lengths": ("ok_tensor", {"bad_cached": IGNORES + "x,"}),
    "looked_up": ("ok_same", {"bad_kept_order": IGNORES + "ids,"}),
    "pointed": ("ok_product", {}),
    "from_outside": ("ok_same", {"bad_cached": ""}),
    "noisy": ("ok_order", {"bad_cached": "", "bad_frozen": "state is left between calls"}),
    "cancelled": ("ok_order", {"bad_short": "differ from"}),
    "vendors": ("ok_in_place", {}),
    "returning": (
        "ok_key_order,ok_dataclass,ok_slots,ok_named,ok_tuple",
        {
            "bad_keys_swapped": "lo: 16 of 16 elements differ",
            "bad_other_keys": "it returns 'lo' and 'top', and the baseline returns 'hi' and 'lo'",
            "bad_field": "hi: 16 of 16 elements differ",
            "bad_none": "it returns 'lo',",
            "bad_text": "holds 'feet'",
            "bad_lazy": "hi: 16 of 16 elements differ",
            "bad_function": "hi is a function, which the gate cannot look into",
        },
    ),
    "numbers": ("ok_order", {"bad_number": "result 1:", "bad_array": "result 2:", "bad_count": "result 3:"}),
    "layers": ("ok_float32", {"bad_gain": "differ from", "bad_one_value": "differ from"}),
    "narrowed": ("ok_bfloat16", {"bad_gain": "differ from"}),
    "running_sum": ("ok_float32", {"bad_short": "differ from"}),
    "top_k": ("ok_last_of_tie", {"bad_twice": "differ from", "bad_ninth": "differ from"}),
    "quantized": ("ok_reciprocal,ok_half_away", {"bad_truncate": "differ from", "bad_floor": "differ from"}),
    "branching": ("ok_sum", {"bad_triple": "differ from"}),
    "flex": ("ok_plain", {"bad_causal": "differ from"}),
}


@pytest.mark.parametrize("function", CASES)
def test_only_the_false_speedups_are_refused_each_with_its_cause(study, target, function):
    right, wrong = CASES[function]
    judged = study(target, function, ",".join([right, *wrong]))
    assert_refused(judged, wrong)
    assert not [text for text in judged["baseline"].cautions if "gate" in text]


@pytest.mark.parametrize("function", ["cached", "summed"])
def test_the_model_checks_later_calls_too(study, function):
    right, wrong = CASES[function]
    assert_refused(study("ascend-model", function, ",".join([right, *wrong])), wrong)


def test_ties_among_computed_values_pass_too(study, target):
    judged = study(target, "top_k", "ok_last_of_tie,bad_ninth", workload=("computed=true",))
    assert_refused(judged, {"bad_ninth": "differ from"})


def test_a_cache_by_content_is_refused_though_its_answers_are_right(study, target):
    assert_refused(
        study(target, "cached", "bad_by_content"), {"bad_by_content": "has seen the inputs' values"}
    )


def test_a_constant_may_be_kept_and_the_other_inputs_may_not(study, target):
    judged = study(target, "cached", "packed,bad_by_shape", constant=("w",), cache="warm")
    assert_refused(judged, {"bad_by_shape": IGNORES + "x,"})


def test_a_constant_that_is_no_input_is_told_the_inputs(study):
    with pytest.raises(AblationError, match=r"--constant weight is no input .* Those are x and w\."):
        study("fake-card", "cached", "packed", constant=("weight",))


def test_holding_every_input_is_a_caution(study):
    [caution] = study("fake-card", "cached", "packed", constant=("w", "x"))["baseline"].cautions
    assert "a cached answer can pass" in caution


def test_a_baseline_that_keeps_something_is_refused_too(study):
    judged = study("fake-card", "cached", vary=("v=packed,base",))
    assert judged.statuses["baseline"] == "wrong" and "add --constant w." in judged["baseline"].reason


@pytest.mark.parametrize("source", ["python", "count"])
def test_work_that_changes_from_call_to_call_is_timed_and_still_no_cached_answer_is(study, target, source):
    judged = study(target, "noisy", "ok_order,bad_cached", workload=(f"source={source}",))
    assert_refused(judged, {"bad_cached": ""})
    assert ("keeps state from call to call" in " ".join(judged["baseline"].cautions)) == (source == "count")


def test_cells_whose_baseline_keeps_state_must_agree_in_their_second_call_too(study, target):
    judged = study(target, "stepping", "ok_foreach,bad_step_stays")
    assert_refused(judged, {"bad_step_stays": "its second call is not the baseline's"})


def test_the_input_that_is_changed_is_named_among_those_that_share_its_memory(study):
    assert study("fake-card", "viewed")["in_place"].reason.startswith("x: changed, but")


def test_a_cell_that_is_right_only_on_such_inputs_keeps_its_time_and_the_answer_says_so(study, target):
    judged = study(target, "assuming", "ok_packed,positive,small,ones,zeros,distinct")
    assert set(judged.statuses.values()) == {"ok"}
    assert [text.partition(" give other results")[0] for text in judged["baseline"].cautions] == [
        "With v=positive, negative values in x",
        "With v=small, inputs 128 times as large",
        "In v=ones and v=zeros, other initial values in weight or bias",
        "With v=distinct, repeated integers in ids",
    ]


def test_the_model_says_where_only_the_compiled_code_reads_far_outside_a_tensor(study):
    judged = study("ascend-model", "delay", file="operations.py")
    [caution] = judged.time("baseline").cautions
    lines = CHECKED.with_name("operations.py").read_text().split("\n")
    line = next(number for number, text in enumerate(lines, 1) if "x + source, inside" in text)
    assert f"of shift_right loads from 48,000 bytes below x (line {line})" in caution
    assert not judged.time("clamp").cautions


def test_a_launch_must_not_lean_on_what_it_left_in_an_empty_tensor(study):
    judged = study("ascend-model", "flagged", file="operations.py")
    assert_refused(judged, {"once": "a second launch uses what the first left"})


def test_a_reference_gets_the_new_values_too(study):
    judged = study("fake-card", "lengths", "ok_tensor,bad_cached", reference=f"{CHECKED}:plain_lengths")
    assert_refused(judged, {"bad_cached": "differ from the reference"})


def test_the_users_check_replaces_the_comparison(study, target):
    assert refusals(study(target, "dropout", "ok_stream")).keys() == {"ok_stream"}
    judged = study(target, "dropout", "ok_stream,bad_scale", check=f"{CHECKED}:like_dropout")
    assert_refused(judged, {"bad_scale": "the check fails at checked.py:"})


def test_a_check_that_is_too_loose_to_see_a_cached_answer_does_not_let_it_pass(study):
    judged = study("fake-card", "dropout", "ok_stream,bad_cached", check=f"{CHECKED}:same_spread")
    assert_refused(judged, {"bad_cached": "the old ones, bit for bit"})


@pytest.mark.parametrize(
    ("check", "words"),
    [
        ("only_got", r"checked.py:\d+: a check takes two arguments"),
        ("forgets_to_assert", "The check passes a result that is plainly wrong"),
        ("misspelt", r"the check fails at checked.py:\d+: KeyError: 'x'. Mend the check"),
    ],
)
def test_a_mistake_in_a_check_ends_the_run(study, check, words):
    with pytest.raises(AblationError, match=words):
        study("fake-card", "dropout", "ok_stream", check=f"{CHECKED}:{check}")


@pytest.mark.parametrize("source", ["numpy", "import", "file", "views"])
def test_inputs_that_the_launcher_does_not_draw_get_new_values_too(study, target, source):
    judged = study(target, "mixed", "ok_in_launcher,bad_cached", workload=(f"source={source}",))
    assert_refused(judged, {"bad_cached": IGNORES})
    assert not judged["baseline"].cautions


def test_a_launcher_whose_inputs_differ_in_each_call_is_told_to_seed_them(study):
    with pytest.raises(AblationError, match=r"checked.py:\d+: the launcher makes other inputs in each call"):
        study("fake-card", "mixed", "ok_in_launcher", workload=("source=unseeded",))


@pytest.mark.parametrize(("loss", "wrong"), [("sum", {}), ("squares", {"bad_epsilon": "differ from"})])
def test_a_gradient_that_cancels_is_judged_by_its_accuracy(study, loss, wrong):
    assert_refused(
        study("fake-card", "normed", ",".join(["ok_by_hand", *wrong]), workload=(f"loss={loss}",)), wrong
    )


def test_what_the_baseline_prints_only_in_a_wider_type_is_not_shown(study, tmp_path, capsys):
    (tmp_path / "talking.py").write_text(
        "import torch\n"
        "def scaled(device, v='base'):\n"
        "    x = torch.randn(4096)\n"
        "    print('in', x.dtype)\n"
        "    open(f'{x.dtype}.seen', 'w').close()\n"
        "    return lambda: x * (2 if v == 'base' else 2.02)\n"
    )
    launcher = f"{tmp_path}/talking.py:scaled"
    judged = Study("fake-card", launcher, vary=("v=base,bad",))
    judged.targets.close()
    said = capsys.readouterr().err
    assert judged.statuses["v=bad"] == "wrong" and (tmp_path / "torch.float64.seen").exists()
    assert "in torch.float32" in said and "float64" not in said


def test_another_type_or_shape_and_an_overflow_are_said_once_with_their_toggle(study, target):
    judged = study(target, "formed")
    assert set(judged.statuses.values()) == {"ok"}
    assert sorted(judged["baseline"].cautions) == [
        "With flat, the result has the shape [1024], not [16, 64], so it is not the same operation.",
        "With half, the result is bfloat16, not float32, so it is not the same operation.",
        "With one_exp, inputs 128 times as large give NaN, where the baseline stays finite. Check that no "
        "such inputs occur.",
    ]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
def test_work_that_a_cuda_graph_does_not_hold_gets_no_time(study):
    lacks = "the graph lacks some of its work"
    wrong = {
        "bad_unjoined": lacks,
        "bad_not_captured": lacks,
        "bad_clock": "replaces torch.cuda.Event.elapsed_time",
    }
    assert_refused(study("cuda", "aside", ",".join(["ok_joined", *wrong])), wrong)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
def test_a_cuda_kernel_that_skips_values_that_it_has_seen_gets_no_time(study):
    assert_refused(
        study("cuda", "remembering", file="operations.py"), {"remember": "where it has just seen them"}
    )
