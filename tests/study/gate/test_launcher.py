import pytest
import torch

from study.gate.baseline import LiveBaseline
from study.gate.launcher import ResultChecker
from study.gate.observation import Disturbance, Nudge, fill_leftovers
from tests.study.gate.observing import Work, judged, refusal

FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]
OTHERS = [torch.bool, torch.int8, torch.uint8, torch.uint16, torch.int32, torch.uint32, torch.uint64]


def normal(*shape, dtype=torch.float32):
    return lambda: {"x": torch.randn(shape).to(dtype)}


def double(empty, x):
    return x * 2


@pytest.mark.parametrize("dtype", FLOATS + OTHERS + [torch.complex64], ids=str)
def test_every_type_passes_against_itself_and_fails_when_shifted(dtype):
    def draw():
        return {"x": (torch.rand(8, 40) * 9 - 1).clamp(min=0).to(dtype)}

    assert not judged(draw, lambda empty, x: x.clone(), lambda empty, x: x.T.contiguous().T)
    assert "differ from the baseline" in judged(draw, lambda empty, x: x.clone(), lambda empty, x: x.T)
    unwritten = judged(draw, lambda empty, x: x.clone(), lambda empty, x: empty(8, 40, dtype=dtype))
    assert "depends on what torch.empty held" in unwritten


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_nudges_lie_on_a_line_and_keep_special_values(dtype):
    limits = torch.finfo(dtype)
    special = torch.tensor([0, 1, -1, limits.max, -limits.max], dtype=torch.float64)
    x = torch.cat([special, torch.randn(999, generator=torch.Generator().manual_seed(0))]).to(dtype)
    line = [x.clone() for _ in range(3)]
    for each, distance in zip(line, (-1, 1, 2), strict=True):
        Nudge(2**-12, 2**-12, 0, distance)([each])
    step = line[1].double() - x.double()
    assert torch.equal(line[0].double(), x.double() - step)
    assert torch.equal(line[2].double(), x.double() + 2 * step)
    assert not step[:5].any()
    assert min((step > 0).sum(), (step < 0).sum()) > 200


def test_disturbing_draws_nothing_from_the_global_generator():
    state, x = torch.get_rng_state(), torch.linspace(0, 1, 99)
    Nudge(2**-12, 2**-12, 0, 1)([x])
    fill_leftovers(x, 1)
    assert torch.equal(state, torch.get_rng_state())


def test_cells_that_agree_to_a_last_place_cost_one_call():
    right, cell = Work(normal(999), lambda empty, x: x / 3), Work(normal(999), lambda empty, x: x * (1 / 3))
    ResultChecker(LiveBaseline(right), "the baseline", None).check(cell)
    assert (right.calls, cell.calls) == (1, 1)


def test_a_sum_near_zero_passes_in_another_order_but_not_a_value_short():
    def draw():
        x = torch.randn(8192)
        return {"x": x - x.mean()}

    assert not judged(draw, lambda empty, x: x.sum(), lambda empty, x: x.view(64, -1).sum(0).sum())
    text = judged(draw, lambda empty, x: x.sum(), lambda empty, x: x[1:].sum())
    assert "times what rounding explains" in text
    assert "--tolerance" not in text


def test_a_coarser_type_inside_is_a_near_miss_and_the_tolerance_that_it_names_works():
    def coarse(empty, x):
        return x.half().float() * 2

    text = judged(normal(64, 64), double, coarse)
    assert not judged(normal(64, 64), double, coarse, float(text.split("--tolerance ")[1]))
    assert "of the largest value" in judged(normal(64, 64), double, coarse, 1e-6)


def test_a_wrong_scale_within_each_elements_rounding_leans():
    text = judged(normal(64, 64, dtype=torch.bfloat16), double, lambda empty, x: x * 2.024)
    assert "typically 1.2% larger" in text


def rows(count, start):
    def work(empty, x):
        out = empty(8, 32) if start is None else torch.full((8, 32), start)
        out[:count] = x[:count]
        return out

    return work


@pytest.mark.parametrize(
    ("right", "cell", "words"),
    [
        (rows(6, 0.0), rows(6, None), "depends on what torch.empty held"),
        (rows(6, None), rows(6, None), ""),
        (rows(6, None), rows(6, 0.0), ""),
        (rows(6, None), rows(5, None), "depends on what torch.empty held"),
        (rows(6, None), rows(8, None), "Check which is right with --reference"),
        (lambda empty, x: x.min(), lambda empty, x: empty().minimum(x.min()), "torch.empty held"),
        (lambda empty, x: x.max(), lambda empty, x: empty().fmax(x.max()), "torch.empty held"),
        (double, lambda empty, x: x.mul_(2), ""),
        (lambda empty, x: x.mul_(2), double, ""),
        (double, lambda empty, x: x.mul_(2).clone(), "x: changed, but the baseline leaves it alone"),
        (lambda empty, x: x.mul_(2).sum(), lambda empty, x: x.sum() * 2, "x: left alone"),
        (lambda empty, x: [x.mul_(2)][:0], lambda empty, x: [x.mul_(3)][:0], "x: 256 of 256 elements differ"),
        (double, lambda empty, x: (x * 2, x * 2), "it returns 2 results"),
        (double, lambda empty, x: x[1:] * 2, "its shape is [7, 32]"),
    ],
)
def test_leftovers_and_other_tensors(right, cell, words):
    text = judged(normal(8, 32), right, cell)
    assert words in text
    assert bool(text) == bool(words)


def test_a_wrong_baseline_does_not_decide_what_a_reference_allows():
    draw = normal(64, 512)
    baseline = Work(draw, lambda empty, x: torch.zeros(64))
    reference = Work(draw, lambda empty, x: x.double().sum(1))(Disturbance())
    checker = ResultChecker(LiveBaseline(baseline), "the reference", None, reference)
    assert "differ from the reference" in refusal(checker, baseline)
    assert not refusal(checker, Work(draw, lambda empty, x: sum(x.unbind(1))))


@pytest.mark.parametrize(
    ("work", "words"),
    [
        (double, ""),
        (lambda empty, x: x.sum(), ""),
        (lambda empty, x: x.repeat(1, 99).logsumexp(1).mean().bfloat16(), ""),
        (lambda empty, x: x > 0, ""),
        (lambda empty, x: x * 0, "A constant result"),
        (lambda empty, x: x * torch.nan, "is nan"),
        (lambda empty, x: x * 0 + torch.arange(32), "do not depend on its float inputs"),
        (lambda empty, x: empty(8, 32) + x, "depends on what torch.empty held"),
        (lambda empty, x: None, "checked nothing"),
    ],
)
def test_a_check_that_could_not_fail_is_a_caution(work, words):
    baseline = LiveBaseline(Work(normal(8, 32), work))
    text = " ".join(ResultChecker(baseline, "the baseline", None).cautions(baseline.ignores_inputs))
    assert words in text
    assert bool(text) == bool(words)
