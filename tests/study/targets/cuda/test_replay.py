import math

import pytest
import torch

from study.targets.cuda.replay import (
    MOST_CALLS,
    Ends,
    Rotation,
    between_neighbours,
    count_copies,
    judge_replays,
)
from study.targets.memory import place, whole_storage
from study.targets.protocol import CellFailure
from variants.plan import Buffer

MIB, GIB = 1 << 20, 1 << 30


def test_copies_are_bounded_by_the_budget_and_by_free_memory():
    assert count_copies(MIB, 80 * GIB) == MOST_CALLS
    assert count_copies(128 * MIB, 80 * GIB) == 16
    assert count_copies(128 * MIB, 2 * GIB) == 4
    assert count_copies(3 * GIB, 80 * GIB) == 1


def test_copies_keep_layout_and_alignment_and_are_restored_apart():
    values = torch.arange(15.0).reshape(3, 5).bfloat16()
    view = place(Buffer("x", "bfloat16", (3, 5), (1, 7)), values)
    before = whole_storage(view).clone()
    rotation = Rotation({"x": view}, 3, torch.device("cpu"))
    first, second, third = (copy["x"] for copy in rotation.copies)
    assert third.stride() == (1, 7)
    assert (second.data_ptr() - first.data_ptr()) % 512 == 0
    assert third.data_ptr() % 16 == view.data_ptr() % 16

    second.zero_()
    assert torch.equal(first, values) and torch.equal(third, values)
    rotation.restore()
    assert torch.equal(second, values)
    assert torch.equal(whole_storage(view), before)


@pytest.mark.parametrize(
    ("written", "ends"),
    [("bc", Ends("a", "c")), ("a", Ends("b", "a")), ("abc", Ends("a", "c")), ("", Ends("a", "a"))],
)
def test_neighbours_feed_an_input_and_read_a_result_in_any_order_of_arguments(written, ends):
    rotation = Rotation({name: torch.tensor([1.0, math.nan]) for name in "abc"}, 2, torch.device("cpu"))
    for name in written:
        rotation.copies[0][name][0] = 2
    assert rotation.find_ends() == ends


@pytest.mark.parametrize(("most_bytes", "fed_bytes", "read_bytes"), [(None, 32, 12), (8, 8, 8)])
def test_the_neighbours_do_the_same_work_without_the_call(monkeypatch, most_bytes, fed_bytes, read_bytes):
    launched = []
    monkeypatch.setattr(
        torch.Tensor, "bitwise_or_", lambda part, zero: launched.append((part.data_ptr(), len(part))) or part
    )
    x, out = torch.ones(2, 4).T, torch.ones(3)
    for step in between_neighbours(lambda turn: {"out": out}, Ends("x", "out", most_bytes)):
        step({"x": x})
    fed = (x.data_ptr(), fed_bytes)
    assert launched == [fed, (out.data_ptr(), read_bytes), fed, (x.data_ptr(), read_bytes)]


@pytest.mark.parametrize("bad", [0.0, -1.0, math.nan, math.inf])
def test_impossible_times_are_refused(bad):
    with pytest.raises(CellFailure, match="positive and finite"):
        judge_replays([500.0, bad, 500.0], 256)


def test_doubtful_replays_are_flagged_and_one_outlier_is_not():
    assert judge_replays([500.0] * 14 + [900.0], 256) == []
    assert "10%" in judge_replays([500.0, 900.0] * 8, 256)[0]
    assert "starting a graph" in judge_replays([20.0] * 15, 8)[0]
