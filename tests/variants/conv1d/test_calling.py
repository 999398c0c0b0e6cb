"""The operator inside other people's programs: torch.compile, an older Triton, and vLLM's conventions."""

import re
from pathlib import Path

import pytest
import torch
import triton

import variants
from tests.variants.conv1d.cells import DEVICE
from variants import AblationError, causal_conv1d_update, causal_conv1d_update_reference
from variants.conv1d import FAMILY, api
from variants.conv1d.calls import buffers_of, steps_of
from variants.conv1d.fastest import FASTEST_ON_ASCEND, OVERLAP
from variants.conv1d.workloads import Workload
from variants.errors import UnsupportedInput
from variants.family.grid import make_cell
from variants.family.planning import Machine, candidate_plans
from variants.plan import Buffer

MANUAL = Path(__file__).parents[3] / "docs" / "calling.md"


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def random_call(batch=2, slots=4):
    shapes = {"x": (batch, 16), "conv_state": (slots, 3, 16), "weight": (16, 4)}
    call = {name: torch.randn(shape, device=DEVICE) for name, shape in shapes.items()}
    indices = torch.arange(batch, 0, -1, device=DEVICE)
    return call | {"conv_state": call["conv_state"].mT, "conv_state_indices": indices}


@pytest.mark.parametrize("toggles", [None, {"cat", "align"}, ()])
def test_a_whole_graph_compiles_and_sees_the_write_to_the_state(toggles):
    def steps(update, x, conv_state, **others):
        update(x, conv_state[:], activation="silu", **others)  # only its write is used
        return update(x + 1, conv_state, **others) + conv_state.sum()

    @torch.compile(fullgraph=True, backend="aot_eager", dynamic=True)
    def compiled(call):
        return steps(variants.causal_conv1d_update, **call, toggles=toggles)

    for batch in (2, 3):
        call = random_call(batch)
        state = call["conv_state"].clone()
        expected = steps(causal_conv1d_update_reference, **call | {"conv_state": state})
        call["weight"] = torch.nn.Parameter(call["weight"])
        torch.testing.assert_close(compiled(call), expected)
        assert torch.equal(call["conv_state"], state)


def test_the_registered_operator_is_what_it_declares():
    x, state, weight, indices = random_call().values()
    arguments = (x, state, weight, None, "silu", None, indices, None)
    checks = ("test_schema", "test_faketensor")
    outcome = torch.library.opcheck(
        torch.ops.kernel_ablation.causal_conv1d_update, arguments, test_utils=checks
    )
    assert set(outcome.values()) == {"SUCCESS"}


def test_a_compiled_call_is_checked_like_any_other():
    compiled = torch.compile(causal_conv1d_update, fullgraph=True, backend="aot_eager")
    with pytest.raises(AblationError, match="activation is 'relu'"):
        compiled(**random_call(), activation="relu")


def test_a_plain_call_stays_out_of_the_dispatcher(monkeypatch):
    monkeypatch.setattr(api, "_operator", None)
    assert causal_conv1d_update(**random_call()).shape == (2, 16)


@pytest.mark.parametrize(
    ("version", "capability", "overlaps", "aligns"),
    [
        ("3.2.0", 9, False, False),
        ("3.3.1", 9, False, True),
        ("3.4.0", 9, False, True),
        ("3.5.0+git1234", 9, True, True),
        ("3.10.0", 9, True, True),
        ("3.6.0", 8, False, True),
    ],
)
def test_the_default_uses_only_what_this_triton_and_gpu_have(
    monkeypatch, version, capability, overlaps, aligns
):
    monkeypatch.setattr(triton, "__version__", version)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (capability, 0))
    monkeypatch.setattr(api, "_machine", lambda device: Machine("cuda", 132))
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    x, state, weight, indices = random_call().values()
    buffers = buffers_of(steps_of(x, state, weight, None, indices, x)[0])

    def plan(cell):
        return api._plans.__wrapped__(buffers, None, cell, torch.device("cuda"), overlap=True)[0]

    default = plan(None)
    assert ("launch_pdl" in default.options, "gdc_wait" in default.source) == (overlaps, overlaps)
    assert ("load_columns" in default.source) == aligns
    if not overlaps:
        with pytest.raises(UnsupportedInput, match=r"Triton 3\.5"):
            plan(("pdl",))


@pytest.mark.parametrize("batch", [1, 32, 256])
@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)])
def test_a_call_on_an_npu_plans_the_fastest_ascend_cell(monkeypatch, batch, order):
    machine, workload = Machine("ascend", 48), Workload(batch=batch)
    monkeypatch.setattr(api, "_machine", lambda device: machine)
    buffers = tuple(
        Buffer.dense(b.name, b.dtype, b.shape, order if b.name == "state" else None)
        for b in FAMILY.buffers(workload)
    )
    best = candidate_plans(FAMILY, workload, make_cell(FAMILY, FASTEST_ON_ASCEND), machine, buffers=buffers)
    assert api._plans.__wrapped__(buffers, "silu", None, torch.device("cpu"))[0] == next(best)


@pytest.mark.parametrize("overlap", [False, True])
def test_launches_overlap_only_when_asked(overlap, monkeypatch):
    monkeypatch.setattr(api, "has_dependent_launch", lambda device: True)
    monkeypatch.setattr(api, "check_dependent_launch", lambda plan, device: None)
    monkeypatch.setattr(api, "_machine", lambda device: Machine("cuda", 132))
    monkeypatch.setattr(api, "_plans", api._plans.__wrapped__)
    launched = []
    monkeypatch.setattr(api, "launch", lambda plan, tensors: launched.append(plan))
    causal_conv1d_update(torch.ones(2, 256), torch.ones(2, 256, 3), torch.ones(256, 4), overlap=overlap)
    assert [f"# {name}:" in launched[0].source for name in OVERLAP] == [overlap] * len(OVERLAP)


def test_overlap_is_refused_beside_named_toggles():
    with pytest.raises(AblationError, match="name pdl, handoff and prefetch"):
        causal_conv1d_update(
            torch.ones(2, 8), torch.ones(2, 8, 3), torch.ones(8, 4), toggles=[], overlap=True
        )


@pytest.mark.parametrize("function", [causal_conv1d_update, causal_conv1d_update_reference])
def test_a_repeated_slot_is_refused_and_repeated_padding_is_not(function):
    if function is causal_conv1d_update and DEVICE != "cpu":
        pytest.skip("on a device, the check would have to wait for the indices")
    call = random_call(batch=5)
    before = call["conv_state"].clone()
    with pytest.raises(AblationError, match="slot 2 in rows 0 and 3"):
        function(**call | {"conv_state_indices": torch.tensor([2, -1, 0, 2, -1], device=DEVICE)})
    assert torch.equal(call["conv_state"], before)
    out = function(**call | {"conv_state_indices": torch.tensor([9, -1, 0, 9, -1], device=DEVICE)})
    assert out.any(dim=1).tolist() == [False, False, True, False, False]


@pytest.mark.parametrize("token_major", [True, False])
def test_the_manuals_recipe_follows_vllm(token_major):
    [recipe] = re.findall(
        r"```python\n([^`]*def update_like_vllm[^`]*)```", MANUAL.read_text(encoding="utf-8")
    )
    exec(recipe, names := {})
    with torch.device(DEVICE):
        state = torch.arange(1.0, 6).expand(3, 16, 5).contiguous()
        state = state.mT.contiguous().mT if token_major else state
        weight, indices = torch.tensor([1.0, 10, 100, 1000]).repeat(16, 1), torch.tensor([0, 2, 0])
        out = names["update_like_vllm"](torch.full((3, 16), 6.0), state, weight, None, None, indices)
    assert out[:, 0].tolist() == [0, 6321, 0]
    assert state[:, -1].tolist() == [[1, 2, 3, 4, 5], [1, 2, 3, 4, 5], [2, 3, 6, 4, 5]]
