"""Faults reported against other implementations. Weights are powers of ten, so digits show taps."""

import pytest
import torch

from tests.variants.conv1d.cells import DEVICE, NOTE_CELLS
from variants import causal_conv1d_update
from variants.cells import cell_name
from variants.conv1d import FAMILY
from variants.conv1d.workloads import Workload
from variants.family.planning import Machine, candidate_plans
from variants.running import launch

DIM = 64


def channels(values, dim=DIM, dtype=torch.float32):
    """The same last axis for each of `dim` channels."""
    values = torch.tensor(values, dtype=dtype)
    return values.unsqueeze(-2).expand(*values.shape[:-1], dim, -1).contiguous()


def taps(dim=DIM):
    return channels([1, 10, 100, 1000], dim)


def fours(batch=1, dim=DIM):
    return torch.full((batch, dim), 4.0)


def indices(*slots, dtype=torch.int32):
    return torch.tensor(slots, dtype=dtype)


def assert_holds(tensor, values):
    """Every channel holds exactly these values."""
    tensor = tensor if tensor.ndim == 3 else tensor[..., None]
    expected = channels(values, tensor.shape[1], torch.float64)
    torch.testing.assert_close(tensor.double(), expected, rtol=0, atol=0)


def test_a_pad_index_is_not_an_address(update):  # sgl-kernel-npu PR 235
    guarded = channels([[-7, -7, -7], [1, 2, 3], [5, 6, 7], [7, 8, 9]])
    out = update(fours(3), guarded[1:], taps(), conv_state_indices=indices(1, -1, 0))
    assert_holds(out, [[4765], [0], [4321]])
    assert_holds(guarded, [[-7, -7, -7], [2, 3, 4], [6, 7, 4], [7, 8, 9]])


def test_an_index_past_the_pool_touches_nothing(update):
    guarded = channels([[1, 2, 3], [5, 6, 7]])
    out = update(fours(3), guarded[:1], taps(), conv_state_indices=indices(1, 0, 2**32, dtype=torch.int64))
    assert_holds(out, [[0], [4321], [0]])
    assert_holds(guarded, [[2, 3, 4], [5, 6, 7]])


@pytest.mark.parametrize("dim", [1024, 2064, 2560, 100])
def test_dim_need_not_be_a_multiple_of_the_tile(update, dim):  # sgl-kernel-npu PR 235
    state = channels([[1, 2, 3]] * 4, dim)
    assert_holds(update(fours(2, dim), state, taps(dim), conv_state_indices=indices(0, 2)), [[4321]] * 2)
    assert_holds(state, [[2, 3, 4], [1, 2, 3]] * 2)


def test_padded_rows_may_outnumber_the_slots(update):  # vllm PR 36639
    state = channels([[1, 2, 3]] * 5)
    out = update(fours(8), state, taps(), conv_state_indices=indices(3, 1, 4, -1, -1, -1, -1, -1))
    assert_holds(out, [[4321]] * 3 + [[0]] * 5)
    assert_holds(state, [[1, 2, 3], [2, 3, 4], [1, 2, 3], [2, 3, 4], [2, 3, 4]])


def test_all_rows_may_be_padded(update):  # vllm-ascend PR 10901
    state = channels([[1, 2, 3]] * 2)
    assert_holds(update(fours(2), state, taps(), conv_state_indices=indices(-1, -1)), [[0], [0]])
    assert_holds(state, [[1, 2, 3]] * 2)


def test_a_slots_offset_does_not_wrap_at_32_bits(update):  # vllm PR 20838
    if update.way == "ascend":
        pytest.skip("the Ascend interpreter would copy all 4 GB; test_ascend.py checks the offset's type")
    state = torch.empty_strided((2049, DIM, 3), (2**20, 3, 1), dtype=torch.bfloat16)
    state.copy_(channels([[1, 2, 3]]))
    out = update(fours().bfloat16(), state, torch.ones(DIM, 4).bfloat16(), conv_state_indices=indices(2048))
    assert_holds(out, [[10]])
    assert_holds(state, [[1, 2, 3]] * 2048 + [[2, 3, 4]])


def test_a_rows_offset_does_not_wrap_at_32_bits(update):
    if update.way == "ascend":
        pytest.skip("the Ascend interpreter would copy all 4 GB")
    x = torch.empty_strided((3, DIM), (2**30, 1), dtype=torch.float16).fill_(4)
    assert_holds(update(x, channels([[1, 2, 3]] * 3), torch.ones(DIM, 4)), [[10]] * 3)


def test_a_longer_state_is_read_from_its_end(update):  # sglang 38622
    state = channels([[1, 2, 3, 4, 5]])
    assert_holds(update(fours() + 2, state, taps()), [[6543]])
    assert_holds(state, [[2, 3, 4, 5, 6]])


def test_width_five_is_not_run_as_four(update):  # sglang 38622
    state = channels([[1, 2, 3, 4]])
    assert_holds(update(fours() + 1, state, channels([1, 10, 100, 1000, 10000])), [[54321]])
    assert_holds(state, [[2, 3, 4, 5]])


def test_products_are_not_rounded_before_the_sum(update):  # vllm 52887
    state, weight = channels([[1.0078125]]).bfloat16(), channels([1.0078125, -1]).bfloat16()
    assert_holds(update(torch.full((1, DIM), 1.015625).bfloat16(), state, weight), [[2**-14]])
    assert_holds(state, [[1.015625]])


def test_the_state_keeps_its_own_type(update):  # vllm PR 24883
    state = channels([[1, 2, 1 + 2**-10]])
    assert update(fours().bfloat16(), state, taps()).dtype == torch.bfloat16
    assert_holds(state, [[2, 1 + 2**-10, 4]])


def test_nothing_passes_through_float16(update):  # vllm-ascend PR 7281
    state = channels([[0, 0, 131072]]).bfloat16()
    assert_holds(update(fours().bfloat16(), state, channels([0, 0, 1, 0]).bfloat16()), [[131072]])
    assert_holds(state, [[0, 131072, 4]])


def test_the_row_pitch_is_not_taken_for_dim(update):  # fla PR 712
    wide = torch.full((2, 96), -7.0)
    wide[:, :DIM] = torch.tensor([[4.0], [5.0]])
    before, state = wide.clone(), channels([[1, 2, 3]] * 2)
    assert_holds(update(wide[:, :DIM], state, taps()), [[4321], [5321]])
    assert_holds(state, [[2, 3, 4], [2, 3, 5]])
    assert torch.equal(wide, before)


def test_a_strided_state_is_updated_in_place(update):  # vllm-ascend PR 15430
    storage = channels([[1, 2, 3]] * 4).transpose(1, 2).contiguous()
    for x, expected in [(4, 4321), (5, 5432)]:
        assert_holds(update(fours(4) * x / 4, storage.transpose(1, 2), taps()), [[expected]] * 4)
    assert_holds(storage.transpose(1, 2), [[3, 4, 5]] * 4)


def test_several_tokens_equal_single_steps(update):  # sglang 25587
    x, state, stepped = channels([[4, 5, 6, 7, 8]]), channels([[1, 2, 3]]), channels([[1, 2, 3]])
    out = update(x, state, taps())
    assert_holds(out, [[4321, 5432, 6543, 7654, 8765]])
    assert_holds(state, [[6, 7, 8]])
    steps = [update(token.contiguous(), stepped, taps()) for token in x.unbind(-1)]
    assert torch.equal(torch.stack(steps, -1), out)
    assert torch.equal(stepped, state)


def test_the_bias_is_added(update):  # modelscope/twinkle PR 228
    assert_holds(update(fours(), channels([[1, 2, 3]]), taps(), torch.full((DIM,), 0.5)), [[4321.5]])


@pytest.mark.skipif(DEVICE != "cuda", reason="needs an NVIDIA GPU: an interpreter cannot show races")
@pytest.mark.parametrize("cell", NOTE_CELLS, ids=cell_name)
@pytest.mark.parametrize(
    ("dim", "tile", "warps"), [(2064, 128, 4), (2064, 1024, 8), (4096, 256, 8), (4096, 512, 1)]
)
def test_the_state_is_read_before_it_is_overwritten(cell, dim, tile, warps):  # sglang 16714
    workload = Workload(batch=64, dim=dim, slots=64, dtype="float32", activation="none", indices="none")
    plan = next(candidate_plans(FAMILY, workload, cell, Machine("cuda", 132), tile=tile))
    plan.options["num_warps"] = warps
    with torch.device(DEVICE):
        fresh = channels([[1, 2, 3]] * 64, dim)
        tensors = {"x": fours(64, dim), "weight": taps(dim), "out": torch.empty(64, dim)}
        for _ in range(50):
            tensors["state"] = fresh.clone()
            launch(plan, tensors)
            assert_holds(tensors["out"], [[4321]] * 64)
            assert_holds(tensors["state"], [[2, 3, 4]] * 64)


def test_more_tokens_than_one_launch_takes():
    with torch.device(DEVICE):
        state = channels([[1, 2, 3]])
        out = causal_conv1d_update(channels([list(range(4, 44))]), state, taps())
        assert_holds(out, [[4321 + 1111 * step for step in range(40)]])
        assert_holds(state, [[41, 42, 43]])
