"""What a serving engine needs from the public function, on a real GPU."""

import pytest
import torch
import triton

from tests.study.targets.cuda.kernels import needs_gpu
from variants import causal_conv1d_update, causal_conv1d_update_reference
from variants.conv1d import api
from variants.errors import InputError
from variants.nvidia import has_dependent_launch
from variants.running import load_kernel

pytestmark = needs_gpu

# Releases the next kernel at once, and writes only 50 µs later.
LATE_WRITER = """\
import triton
import triton.language as tl


@triton.jit
def late_writer(sources, targets, SIZES: tl.constexpr):
    tl.extra.cuda.gdc_launch_dependents()
    start = tl.extra.cuda.globaltimer()
    now = start
    while now - start < 50_000:
        now = tl.extra.cuda.globaltimer()
    for which in tl.static_range(len(sources)):
        for first in range(0, SIZES[which], 1024):
            at = first + tl.arange(0, 1024)
            tl.store(targets[which] + at, tl.load(sources[which] + at, at < SIZES[which]), at < SIZES[which])
"""


def random_call(batch=8, dim=2048, slots=40, dtype=torch.bfloat16, device="cuda"):
    return {
        "x": torch.randn(batch, dim, dtype=dtype, device=device),
        "conv_state": torch.randn(slots, dim, 3, dtype=dtype, device=device),
        "weight": torch.randn(dim, 4, dtype=dtype, device=device),
        "bias": torch.randn(dim, dtype=dtype, device=device),
        "conv_state_indices": torch.randperm(slots, device=device)[:batch].int(),
    }


def expected(call):
    state = call["conv_state"].clone()
    return causal_conv1d_update_reference(**{**call, "conv_state": state}, activation="silu"), state


def assert_right(call, toggles=None):
    out, state = expected(call)
    torch.testing.assert_close(causal_conv1d_update(**call, activation="silu", toggles=toggles), out)
    assert torch.equal(call["conv_state"], state)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def compilations(monkeypatch):
    events = []
    monkeypatch.setattr(triton.knobs.runtime, "jit_post_compile_hook", lambda **event: events.append(event))
    return events


@pytest.mark.parametrize("warmed_up", [False, True])
def test_a_captured_call_follows_new_inputs_and_indices(warmed_up):
    call = random_call(dim=1024 if warmed_up else 1536)
    if warmed_up:
        assert_right(call)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = causal_conv1d_update(**call, activation="silu")
    for _ in range(3):
        call["x"].normal_()
        call["conv_state_indices"].copy_(torch.randperm(40)[:8])[-1] = -1
        out, state = expected(call)
        graph.replay()
        torch.testing.assert_close(result, out)
        assert torch.equal(call["conv_state"], state)


def test_a_call_returns_while_the_device_is_busy():
    call, other_batch = random_call(), random_call(batch=7)
    assert_right(call)
    torch.cuda._sleep(4_000_000_000)
    causal_conv1d_update(**call, activation="silu")
    causal_conv1d_update(**other_batch, activation="silu")
    assert not torch.cuda.current_stream().query()


@pytest.mark.parametrize(("dim", "batch_innermost"), [(2560, False), (3072, True)])
def test_batch_and_pool_sizes_share_one_compilation(compilations, dim, batch_innermost):
    for batch in (1, 2, 3, 16, 17, 32, 133, 256, 1024):
        call = random_call(batch, dim, slots=batch)
        if batch_innermost and batch > 1:
            call["x"] = call["x"].T.contiguous().T
        assert_right(call)
    assert len(compilations) == 1


def test_a_repeated_call_skips_the_checks_and_any_other_does_not(monkeypatch):
    call = random_call()
    assert_right(call)
    for change in (
        {"cache_seqlens": call["conv_state_indices"]},
        {"weight": call["weight"].cpu()},
        {"conv_state_indices": call["conv_state_indices"][:-1]},
        {"bias": [1.0]},
    ):
        with pytest.raises(InputError, match=next(iter(change))):
            causal_conv1d_update(**{**call, **change}, activation="silu")
    monkeypatch.setattr(api, "check_arguments", None)
    assert_right(random_call())


@pytest.mark.parametrize("name", ["x", "conv_state", "weight", "bias", "conv_state_indices"])
def test_a_misaligned_tensor_does_not_reuse_the_aligned_binary(name):
    call = random_call()
    assert_right(call)
    call[name] = call[name].new_empty(call[name].numel() + 1)[1:].view_as(call[name]).copy_(call[name])
    assert_right(call)
    assert_right(call)


def test_a_repeated_call_runs_on_the_current_stream():
    call = random_call()
    assert_right(call)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        x = call["x"].clone()
        out, _ = expected(call)
        call["x"].zero_()
        torch.cuda._sleep(50_000_000)
        call["x"].copy_(x)
        torch.testing.assert_close(causal_conv1d_update(**call, activation="silu"), out)


def test_every_input_may_still_be_written_by_the_previous_kernel():
    if not has_dependent_launch(torch.device("cuda")):
        pytest.skip("needs compute capability 9.0")
    late_writer = load_kernel(LATE_WRITER, "late_writer")
    call = random_call()
    sizes = tuple(tensor.numel() for tensor in call.values())
    for _ in range(20):
        fresh = random_call()
        out, state = expected(fresh)
        call["conv_state_indices"][:2] = torch.tensor([-5, 2**31 - 1])  # stale, and outside the pool
        torch.cuda._sleep(1_000_000)  # so that both launches are queued before the first starts
        late_writer[(1,)](tuple(fresh.values()), tuple(call.values()), sizes)
        torch.testing.assert_close(causal_conv1d_update(**call, activation="silu", overlap=True), out)
        assert torch.equal(call["conv_state"], state)


@pytest.mark.parametrize("batch", [8, 256])
def test_overlapping_steps_on_one_state_see_each_other(batch):
    call = random_call(batch, 4096, slots=batch)
    tokens = torch.randn(64, batch, 4096, dtype=torch.bfloat16, device="cuda")
    out, state = expected({**call, "x": tokens.permute(1, 2, 0)})
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        steps = [causal_conv1d_update(**{**call, "x": x}, activation="silu", overlap=True) for x in tokens]
    graph.replay()
    torch.testing.assert_close(torch.stack(steps, -1), out)
    assert torch.equal(call["conv_state"], state)


@pytest.mark.parametrize("seqlen", [1, 2, 3, 4])
@pytest.mark.parametrize("token_major", [False, True])
@pytest.mark.parametrize(("batch", "dim"), [(4, 2064), (40, 2064), (72, 8192)])
def test_each_shape_that_the_default_takes_is_right(batch, dim, token_major, seqlen):
    call = random_call(batch, dim, slots=batch) | {"x": torch.randn(batch, dim, seqlen).bfloat16().cuda()}
    call["conv_state_indices"][1] = -1
    if token_major:
        call |= {name: call[name].mT.contiguous().mT for name in ("x", "conv_state")}
    assert_right(call)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_inductor_updates_the_state_in_place_without_copying_the_pool(mode):
    call = random_call(slots=4096)
    torch._dynamo.mark_static_address(call["conv_state"])
    step = torch.compile(
        lambda: causal_conv1d_update(**call, activation="silu") * 2, fullgraph=True, mode=mode
    )
    for _ in range(4):
        out, state = expected(call)
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        result = step()
        grown = torch.cuda.max_memory_allocated() - before
        torch.testing.assert_close(result, out * 2)
        assert torch.equal(call["conv_state"], state)
    assert grown < state.nbytes / 2


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_tensors_need_not_be_on_the_current_device():
    call = random_call(device="cuda:1")
    assert_right(call)
    assert_right(call)
