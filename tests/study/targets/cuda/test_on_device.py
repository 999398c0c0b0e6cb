"""The known ways to mistime a short kernel, each provoked on a real GPU."""

import dataclasses
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from study.targets.cuda.config_timer import time_config
from study.targets.cuda.gpu import open_target
from study.targets.cuda.replay import time_operation
from study.targets.memory import whole_storage
from study.targets.operations import operation_of
from study.targets.protocol import NotCompiled, Request
from tests.study.targets.cuda.kernels import BLOCK, elementwise, needs_gpu, tensors_for
from variants.running import launch

pytestmark = needs_gpu

WAIT_100_US = """\
import triton
import triton.language as tl


@triton.jit
def wait(x_ptr, out_ptr, BLOCK: tl.constexpr):
    start = tl.extra.cuda.globaltimer()
    now = start
    while now - start < 100_000:
        now = tl.extra.cuda.globaltimer()
    tl.store(out_ptr, (now - start).to(tl.float32))
"""
TEN_TIMINGS = """
import statistics, torch
from study.targets.cuda.gpu import open_target
from study.targets.protocol import Request

target = open_target(Request(timing="back-to-back"))
for _ in range(10):
    print(statistics.median(target.time_call(lambda t: t["x"].neg_(), {"x": torch.ones(4096)}).samples_us))
"""


@pytest.fixture(scope="module")
def cold():
    return open_target(Request(timing="back-to-back"))


@pytest.fixture(scope="module")
def in_context():
    return open_target(Request())


def median_us(timing):
    return statistics.median(timing.samples_us)


def test_100_us_of_work_reads_as_100_however_quick_the_enqueue(cold):
    plan = dataclasses.replace(elementwise(), kernel="wait", source=WAIT_100_US)
    assert median_us(cold.time(plan, tensors_for(plan))) == pytest.approx(100, abs=4)


def test_in_context_is_the_default_and_leaves_out_the_neighbours(in_context):
    assert in_context.setup.timing == "in-context" and in_context.setup.method.startswith("In context")
    # The neighbours take about 45 µs over these buffers on an H100.
    plan = dataclasses.replace(elementwise(8192 * BLOCK), kernel="wait", source=WAIT_100_US, launch_grid=(1,))
    assert 100 < median_us(in_context.time(plan, tensors_for(plan))) < 110


def test_in_context_a_call_that_launches_nothing_gets_next_to_no_time(in_context, monkeypatch):
    monkeypatch.setattr("study.targets.cuda.replay.judge_replays", lambda replays_us, calls: [])
    tensors = {name: torch.ones(256 * BLOCK) for name in ("x", "out")}
    assert abs(median_us(in_context.time_call(lambda copy: None, tensors))) < 0.05


def test_host_delay_moves_nothing(cold, monkeypatch):
    plan = elementwise(256 * BLOCK)
    tensors = tensors_for(plan)
    prompt = median_us(cold.time(plan, tensors))

    def late(function):
        def call(*arguments):
            until = time.perf_counter() + 50e-6
            while time.perf_counter() < until:
                pass
            function(*arguments)

        return call

    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", late(torch.cuda.CUDAGraph.replay))
    delayed = median_us(cold.time_call(late(lambda copy: launch(plan, copy)), tensors))
    assert delayed == pytest.approx(prompt, rel=0.03)


@pytest.mark.parametrize("delay_s", [0, 0.003])
def test_a_configs_time_leaves_out_the_hosts_delay(cold, delay_s):
    x = torch.ones(4096, device="cuda")

    def call():
        time.sleep(delay_s)
        x.neg_()

    [median_ms] = time_config(call, quantiles=[0.5])
    assert 0.001 < median_ms < 0.02


def test_cold_is_the_default_and_is_slower_than_warm(cold):
    warm = open_target(Request(cache="warm", timing="back-to-back"))
    assert (cold.setup.cache, warm.setup.cache) == ("cold", "warm")
    assert "weights" in cold.setup.method
    plan = elementwise(int(cold.setup.settings["l2_bytes"]) // 32 // BLOCK * BLOCK)
    tensors = tensors_for(plan)
    assert median_us(cold.time(plan, tensors)) > 1.2 * median_us(warm.time(plan, tensors))


def test_the_first_timing_after_a_pause_agrees_with_the_next(cold):
    plan = elementwise(256 * BLOCK)
    tensors = tensors_for(plan)
    time.sleep(2)
    assert median_us(cold.time(plan, tensors)) == pytest.approx(median_us(cold.time(plan, tensors)), rel=0.02)


def test_the_first_timing_of_a_process_agrees_with_its_tenth():
    output = subprocess.check_output([sys.executable, "-c", TEN_TIMINGS], cwd=Path(__file__).parents[4])
    times_us = list(map(float, output.split()))
    assert times_us == pytest.approx([times_us[-1]] * 10, rel=0.05)


def test_a_call_of_two_kernels_is_charged_for_both(cold):
    plan = dataclasses.replace(elementwise(), kernel="wait", source=WAIT_100_US)
    twice = cold.time_call(lambda copy: [launch(plan, copy), launch(plan, copy)], tensors_for(plan))
    assert median_us(twice) == pytest.approx(200, abs=8)


@pytest.mark.parametrize("cache", ["cold", "warm"])
@pytest.mark.parametrize("timing", ["in-context", "back-to-back", "profiler"])
def test_an_update_in_place_starts_from_the_inputs_in_every_timed_call(cache, timing):
    tensors, most = {"state": torch.ones(BLOCK)}, torch.zeros(BLOCK, device="cuda")

    def call(copy):
        if torch.cuda.is_current_stream_capturing() or timing == "profiler":
            torch.maximum(most, copy["state"], out=most)
        copy["state"].mul_(2)

    open_target(Request(cache=cache, timing=timing)).time_call(call, tensors)
    assert most.eq(1).all() and tensors["state"].eq(1).all()


def test_results_that_a_call_allocates_are_cold_too(cold):
    addresses = []

    def call(copy):
        result = copy["x"] + 1
        if torch.cuda.is_current_stream_capturing():
            addresses.append(result.data_ptr())
        return {"out": result}

    cold.time_call(call, {"x": torch.ones(BLOCK)})
    assert len(set(addresses[1:])) == len(addresses) - 1 > 8


def test_what_was_compiled_is_what_is_gated_and_timed(cold, monkeypatch):
    from triton import knobs

    plan = elementwise(result="x + 3")
    tensors = tensors_for(plan)
    cold.compile(plan)
    compilations = []
    monkeypatch.setattr(knobs.runtime, "jit_post_compile_hook", lambda **event: compilations.append(event))
    cold.run(plan, tensors)
    cold.time(plan, tensors)
    assert compilations == []


def test_run_brings_back_a_write_outside_the_buffer(cold):
    plan = elementwise()
    tensors = tensors_for(plan)
    before = whole_storage(tensors["out"]).clone()
    cold.run(dataclasses.replace(plan, source=plan.source.replace("out_ptr +", "out_ptr + 1 +")), tensors)
    assert torch.equal(tensors["out"][1:], tensors["x"][:-1] + 1)
    past_the_end = tensors["out"].storage_offset() + BLOCK
    assert whole_storage(tensors["out"])[past_the_end] != before[past_the_end]


def test_cells_compile_in_parallel_and_a_mistake_is_named(cold):
    plans = [elementwise(result=f"x * {3 + index % 4}") for index in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert len({compiled.code_hash for compiled in pool.map(cold.compile, plans)}) == 4
    with pytest.raises(NotCompiled, match="misspelt"):
        cold.compile(elementwise(result="misspelt"))


def test_what_the_watch_sees_reaches_the_timing():
    class Throttled:
        def warnings(self):
            return ["throttled"]

    tensors = {"x": torch.ones(BLOCK)}
    operation = operation_of(lambda copy: copy["x"].neg_(), tensors, torch.device("cuda"))
    timing = time_operation(operation, "warm", "back-to-back", Throttled())
    assert timing.warnings.count("throttled") == 1


def test_another_process_on_the_gpu_is_flagged(cold):
    hold = "import torch; x = torch.ones(1, device='cuda'); print(flush=True); input()"
    plan = elementwise()
    with subprocess.Popen(
        [sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        warnings = cold.time(plan, tensors_for(plan)).warnings
        other.communicate(b"\n")
    assert any("process" in warning for warning in warnings)
