import math

import pytest
import torch

from analysis.results import KernelTime
from study.targets.cuda.profile import Task, by_kernel, short_name
from study.targets.cuda.replay import count_calls, count_copies, judge_replays, turns_of
from study.targets.memory import fingerprint, place, whole_storage
from study.targets.operations import MOST_COPIES, NeighbourTensors, Restorer, operation_of
from study.targets.protocol import CellFailure
from variants.plan import Buffer

CPU = torch.device("cpu")
MIB, GIB = 1 << 20, 1 << 30


def test_copies_are_bounded_by_the_budget_and_by_free_memory():
    assert count_copies(MIB, 80 * GIB) == MOST_COPIES
    assert count_copies(128 * MIB, 80 * GIB) == 16
    assert count_copies(128 * MIB, 2 * GIB) == 4
    assert count_copies(3 * GIB, 80 * GIB) == 1


def test_copies_keep_layout_and_alignment_and_are_restored_apart():
    values = torch.arange(15.0).reshape(3, 5).bfloat16()
    view = place(Buffer("x", "bfloat16", (3, 5), (1, 7)), values)
    before = whole_storage(view).clone()
    operation = operation_of(lambda copy: copy["x"].zero_(), {"x": view}, CPU)
    first, second = operation.make(), operation.make()
    assert second.tensors["x"].stride() == (1, 7)
    assert second.tensors["x"].data_ptr() % 16 == view.data_ptr() % 16

    restorer = Restorer(operation, first)
    second.call()
    assert torch.equal(first.tensors["x"], values) and not second.tensors["x"].any()
    restorer.restore(second)
    assert torch.equal(second.tensors["x"], values)
    assert torch.equal(whole_storage(view), before)


def test_a_replay_has_enough_calls_to_last_a_millisecond():
    assert [count_calls(us, 256) for us in (1, 10, 400, 5000)] == [256, 128, 4, 1]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32, torch.int64])
def test_a_checksum_notices_a_swap_a_sign_and_the_last_element(dtype):
    x = (torch.arange(601_001) % 100 + 1).to(dtype)
    last, swapped = x.clone(), x.clone()
    last[-1], swapped[[0, 8]] = 0, x[[8, 0]]
    assert len({fingerprint(each) for each in (x, x.clone(), last, swapped, -x, x.flip(0))}) == 5


def test_kernels_are_summed_by_name_within_a_call():
    calls = [[Task("a", us, False), Task("b", 5, False), Task("a", us, False)] for us in (1, 2, 9)]
    assert by_kernel(calls) == (KernelTime("a", 2, 4), KernelTime("b", 1, 5))


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("_rms_norm_forward_kernel", "_rms_norm_forward_kernel"),
        ("Memcpy DtoD (Device -> Device)", "Memcpy DtoD (Device -> Device)"),
        (
            "void at::native::vectorized_elementwise_kernel<8, at::native::CUDAFunctor_add<c10::BFloat16>, "
            "std::array<char*, 3ul> >(int, at::native::CUDAFunctor_add<c10::BFloat16>)",
            "CUDAFunctor_add (vectorized_elementwise_kernel)",
        ),
        (
            "void at::native::elementwise_kernel<128, 2, at::native::gpu_kernel_impl_nocast<at::native::"
            "BinaryFunctor<float, float, float, at::native::binary_internal::MulFunctor<float> > >(int)",
            "MulFunctor (elementwise_kernel)",
        ),
        ("norm_kernel6(__nv_bfloat16*, int)", "norm_kernel6"),
        ("Memcpy DtoD (Device -> Device)", "Memcpy DtoD (Device -> Device)"),
    ],
)
def test_a_kernels_name_keeps_what_tells_it_from_others(name, short):
    assert short_name(name) == short


@pytest.mark.parametrize(
    ("written", "ends"),
    [
        ("bc", NeighbourTensors("a", "c")),
        ("a", NeighbourTensors("b", "a")),
        ("abc", NeighbourTensors("a", "c")),
        ("", NeighbourTensors("a", "a")),
    ],
)
def test_neighbours_feed_an_input_and_read_a_result_in_any_order_of_arguments(written, ends):
    tensors = {name: torch.tensor([float(ord(name)), math.nan]) for name in "abc"}
    operation = operation_of(lambda copy: [copy[name][1].zero_() for name in written], tensors, CPU)
    [read] = operation.make().call()
    assert (NeighbourTensors(operation.fed, chr(int(read[0]))), operation.changed) == (ends, set(written))


@pytest.mark.parametrize(("most_bytes", "fed_bytes", "read_bytes"), [(None, 32, 12), (8, 8, 8)])
def test_the_neighbours_do_the_same_work_without_the_call(monkeypatch, most_bytes, fed_bytes, read_bytes):
    launched = []
    monkeypatch.setattr(
        torch.Tensor, "bitwise_or_", lambda part, zero: launched.append((part.data_ptr(), len(part))) or part
    )
    x, out = torch.ones(2, 4).T, torch.ones(3)
    operation = operation_of(
        lambda turn: {"out": out}, {"x": x}, CPU, NeighbourTensors("x", "out", most_bytes)
    )
    work = operation.make()
    for turn in turns_of(operation, None, in_context=True):
        turn(work)
    fed = (work.tensors["x"].data_ptr(), fed_bytes)
    assert launched == [fed, (out.data_ptr(), read_bytes), fed, (fed[0], read_bytes)]


@pytest.mark.parametrize("bad", [0.0, -1.0, math.nan, math.inf])
def test_impossible_times_are_refused(bad):
    with pytest.raises(CellFailure, match="positive and finite"):
        judge_replays([500.0, bad, 500.0], 256)


def test_doubtful_replays_are_flagged_and_one_outlier_is_not():
    assert judge_replays([500.0] * 14 + [900.0], 256) == []
    assert "10%" in judge_replays([500.0, 900.0] * 8, 256)[0]
    assert "starting a graph" in judge_replays([20.0] * 15, 8)[0]
