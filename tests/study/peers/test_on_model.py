"""The contest on the Ascend model, against a peer with vllm-ascend's imports and arguments."""

import json

import pytest
from typer.testing import CliRunner

from study.cli import app
from variants.errors import MissingRequirement

pytestmark = pytest.mark.slow

LIKE_VLLM_ASCEND = """
from vllm.triton_utils import HAS_TRITON, tl, triton
from vllm_ascend.ops.triton.triton_utils import get_vectorcore_num


@triton.jit
def step(x_ptr, state_ptr, weight_ptr, indices_ptr, DIM: tl.constexpr):
    row, channel = tl.program_id(0), tl.arange(0, DIM)
    state = state_ptr + tl.load(indices_ptr + row) * DIM + channel
    old, new = tl.load(state), tl.load(x_ptr + row * DIM + channel)
    out = old * tl.load(weight_ptr + channel) + new * tl.load(weight_ptr + DIM + channel)
    tl.store(x_ptr + row * DIM + channel, out)
    tl.store(state, {kept})


def causal_conv1d_update_npu(x, conv_state, weight, bias, activation, conv_state_indices):
    assert get_vectorcore_num() == 48
    step[(len(x),)](x, conv_state, weight.T.contiguous(), conv_state_indices, DIM=x.shape[2])
    return x
"""


def race(tmp_path, kept):
    pytest.importorskip("platformdirs", reason="the Ascend toolchain's installer is not installed")
    (tmp_path / "kernel.py").write_text(LIKE_VLLM_ASCEND.format(kept=kept))
    workload = "batch=2,dim=128,width=2,dtype=float32,activation=none"
    flags = ["--source", f"vllm-ascend={tmp_path / 'kernel.py'}", "--skip", "tutorial's rewrite", "--json"]
    result = CliRunner().invoke(app, ["peers", "--target", "ascend-model", "--workload", workload, *flags])
    if isinstance(result.exception, MissingRequirement):
        pytest.skip(str(result.exception))
    document = json.loads(result.stdout)
    rows = {row["name"]: row for row in document["rows"] if row["layout"] == "token-major"}
    return result.exit_code, document, rows


def test_a_peers_own_launch_is_estimated_beside_ours_and_the_floors(tmp_path):
    status, document, rows = race(tmp_path, "new")
    assert (status, document["kind"], document["compiler"]) == (0, "estimated", "released")
    peer = rows["vllm-ascend"]
    assert peer["low_us"] < peer["time_us"] < peer["high_us"] and not peer["blocks_us"]
    assert (
        rows["empty kernel"]["time_us"]
        < rows["copy"]["time_us"]
        < min(peer["time_us"], rows["ours"]["time_us"])
    )


def test_a_peer_that_keeps_the_old_state_is_wrong_and_has_no_estimate(tmp_path):
    status, _, rows = race(tmp_path, "old")
    assert (status, rows["vllm-ascend"]["status"], rows["vllm-ascend"]["time_us"]) == (1, "wrong", None)
    assert rows["vllm-ascend"]["reason"].startswith("state")
