import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.variants.conv1d.cells import DEVICE, NOTE_CELLS
from variants import AblationError, causal_conv1d_update, causal_conv1d_update_reference
from variants.errors import UnsupportedInput

TYPES = st.sampled_from([torch.float32, torch.float16, torch.bfloat16])


def arguments(**changes):
    with torch.device(DEVICE):
        valid = {"x": torch.ones(2, 8), "conv_state": torch.ones(3, 8, 3), "weight": torch.ones(8, 4)}
        return valid | {name: make() for name, make in changes.items()}


@pytest.mark.parametrize("function", [causal_conv1d_update, causal_conv1d_update_reference])
@pytest.mark.parametrize(
    ("name", "make", "words"),
    [
        ("x", lambda: torch.ones(8), r"shape \(8,\); it should be \(batch, dim\)"),
        ("x", lambda: torch.ones(2, 8).double(), "type float64; it should be one of float32"),
        ("x", lambda: [[1.0]], "a list; it should be a dense torch.Tensor"),
        ("weight", lambda: torch.ones(4, 8), r"should be \(8, width\)"),
        ("weight", lambda: torch.ones(8, 9), "width from 2 to 8"),
        ("weight", lambda: torch.ones(8, 1), "width from 2 to 8"),
        ("weight", lambda: torch.ones(8, 4, device="meta"), "on meta; it should be on"),
        ("conv_state", lambda: torch.ones(3, 8, 2), "state_len from 3"),
        ("conv_state", lambda: torch.ones(3, 3, 8), r"should be \(slots, 8, state_len\)"),
        ("conv_state", lambda: torch.ones(1, 8, 3), "at least 2 slots"),
        ("conv_state", lambda: torch.ones(1, 8, 3).expand(3, 8, 3), "may share memory"),
        ("bias", lambda: torch.ones(4), r"should be \(8,\)"),
        ("activation", lambda: "relu", '"silu" or "swish"'),
        ("cache_seqlens", lambda: torch.zeros(2, dtype=torch.int32), "ring-buffer"),
        ("conv_state_indices", lambda: torch.zeros(2), "int32, int64"),
        ("conv_state_indices", lambda: torch.zeros(3, dtype=torch.int32), r"should be \(2,\)"),
    ],
)
def test_a_bad_argument_is_named_before_anything_is_written(function, name, make, words):
    call = arguments(**{name: make})
    with pytest.raises(AblationError, match=f"^{name} .*{words}"):
        function(**call)
    assert (call["conv_state"] == 1).all()


def test_speculative_decoding_is_refused_by_name():
    with pytest.raises(TypeError, match="num_accepted_tokens"):
        causal_conv1d_update(**arguments(), num_accepted_tokens=torch.ones(2))


def test_a_named_cell_never_runs_as_another():
    call = arguments(conv_state=lambda: torch.ones(3, 8, 6)[..., ::2], x=lambda: torch.full((2, 8), 5.0))
    with pytest.raises(UnsupportedInput, match=r"align cannot serve .*state has strides \(48, 6, 2\)"):
        causal_conv1d_update(**call, toggles={"align"})
    with pytest.raises(UnsupportedInput, match="token_major cannot serve"):
        causal_conv1d_update(**call, toggles={"token_major"})
    assert (call["conv_state"] == 1).all()
    assert (causal_conv1d_update(**call) == 8).all()


@pytest.mark.parametrize("shape", [(0, 8), (2, 8, 0)])
def test_an_empty_input_gives_an_empty_output(shape):
    call = arguments(x=lambda: torch.ones(shape))
    assert causal_conv1d_update(**call).shape == causal_conv1d_update_reference(**call).shape == shape
    assert (call["conv_state"] == 1).all()


def test_the_reference_agrees_with_torchs_own_convolution():
    generator = torch.Generator().manual_seed(0)
    x, state, weight, bias = (
        torch.randn(s, generator=generator) for s in [(2, 8, 3), (2, 8, 5), (8, 4), (8,)]
    )
    joined = torch.cat([state, x], -1)
    expected = torch.nn.functional.conv1d(joined, weight[:, None], bias, groups=8)[..., -3:]
    out = causal_conv1d_update_reference(x, state, weight, bias, "swish")
    torch.testing.assert_close(out, expected * expected.sigmoid())
    assert torch.equal(state, joined[..., 3:])


@st.composite
def strided(draw, shape, dtype, gaps):
    """Small whole numbers, so that sums are exact, in any order of axes and perhaps with gaps."""
    order = draw(st.permutations(range(len(shape)))) if gaps else range(len(shape))
    step = draw(st.integers(1, 2)) if gaps else 1
    generator = torch.Generator().manual_seed(draw(st.integers(0, 99)))
    storage = torch.randint(-4, 5, [shape[axis] * step for axis in order], generator=generator).to(
        DEVICE, dtype
    )
    view = storage[(slice(None, None, step),) * len(shape)]
    return view.permute([list(order).index(axis) for axis in range(len(shape))])


@settings(max_examples=30)
@given(data=st.data(), cell=st.one_of(st.none(), st.sampled_from(NOTE_CELLS)))
def test_any_input_matches_the_reference(data, cell):
    draw, gaps = data.draw, cell is None or "align" not in cell
    batch, dim, seqlen = draw(st.integers(1, 3)), draw(st.sampled_from([1, 24, 130])), draw(st.integers(1, 4))
    width = draw(st.integers(2, 8))
    x = draw(strided((batch, dim, seqlen), draw(TYPES), gaps))
    state = draw(strided((4, dim, width - 1 + draw(st.integers(0, 2))), draw(TYPES), gaps))
    weight = draw(strided((dim, width), draw(TYPES), gaps))
    bias = draw(st.none() | strided((dim,), draw(TYPES), gaps))
    slots = draw(st.none() | st.permutations([-1, -5, 0, 1, 2, 3, 4]))
    indices = slots and torch.tensor(slots, device=DEVICE)[: 2 * batch : 2]
    x_before, expected_state = x.clone(), state.clone()

    out = causal_conv1d_update(x, state, weight, bias, conv_state_indices=indices, toggles=cell)

    expected = causal_conv1d_update_reference(
        x_before, expected_state, weight, bias, conv_state_indices=indices
    )
    torch.testing.assert_close(out, expected, rtol=0, atol=0)
    assert torch.equal(state, expected_state)
    assert torch.equal(x, x_before)
