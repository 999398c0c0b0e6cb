import json

import pytest

from tests.study.targets.npu.drive import LONG_NAME
from tests.study.targets.npu.machine import Machine
from tests.study.targets.npu.profiles import CHIP, COLD_EXTRA_US, CORES, made_up_us

KERNEL_US = made_up_us(LONG_NAME[-49:])


def drive(folder, request, **conditions):
    done = Machine(folder).python("-m", "tests.study.targets.npu.drive", json.dumps(request), **conditions)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """triton-ascend 3.2.0 on an idle card, in a shell that has block mapping switched on."""
    folder = tmp_path_factory.mktemp("card")
    raw = folder / "运行 (1)" / "raw"
    variables = {"TRITON_ALL_BLOCKS_PARALLEL": "1", "TASK_QUEUE_ENABLE": "2", "TRITON_DUMP_DIR": "/home/me"}
    return drive(folder, {"raw_folder": str(raw)}, variables=variables) | {"raw": raw}


def test_the_device_and_stack_are_recorded(seen):
    setup = seen["setup"]
    assert (setup["kind"], setup["device"], setup["cores"], setup["cache"]) == (
        "measured",
        CHIP,
        CORES,
        "warm",
    )
    assert {"triton-ascend": "3.2.0", "torch_npu": "2.7.1", "cann": "8.5.0"}.items() <= setup[
        "versions"
    ].items()
    assert setup["versions"]["bishengir-compile"].startswith("1.2.0")
    expected = {"TASK_QUEUE_ENABLE": "2", "option.multibuffer": "True", "TRITON_DUMP_DIR": "(a path)"}
    assert expected.items() <= setup["settings"].items()


def test_block_mapping_is_switched_off(seen):
    assert seen["setup"]["settings"]["TRITON_ALL_BLOCKS_PARALLEL"] == "0"
    assert seen["setup"]["forced"] == seen["timing"]["forced"] == {}
    assert seen["too_many"].startswith("NotLaunchable: 65,536 programs")


def test_compiling_tells_code_and_failures_apart(seen):
    assert seen["plain"] == seen["renamed"] != seen["single_buffered"]
    assert seen["too_wide"].startswith("DoesNotFit: UB overflow")
    assert seen["mistaken"].startswith("NotCompiled") and "nothing is not defined" in seen["mistaken"]


def test_a_launch_brings_back_output_and_guard_bands(seen):
    assert seen["output_and_guard"] == [1575, *range(1584, 1592), *range(1584, 1592), 7]


def test_samples_are_the_profilers_settled_durations(seen):
    assert seen["timing"]["samples_us"] == [KERNEL_US] * 30
    assert seen["timing"]["warnings"] == []
    assert seen["timing_left_inputs"]


def test_raw_output_reaches_a_path_that_the_profiler_refuses(seen):
    assert len(list(seen["raw"].rglob("kernel_details.csv"))) == 1


def test_a_newer_compiler_that_can_be_tamed_on_a_busy_card(tmp_path):
    seen = drive(
        tmp_path,
        {"cache": "cold", "device": 1},
        variables={"STAND_IN_NEIGHBOUR": "1", "STAND_IN_MHZ": "800"},
        select_analysis="default",
        slices_moved=True,
        utilization=70,
    )
    assert seen["setup"]["forced"] == {}
    assert seen["setup"]["settings"]["option.enable_select_analysis"] == "False"
    assert seen["setup"]["settings"]["slice_operations"] == "triton.language.extra.cann.extension"
    assert seen["timing"]["samples_us"] == [KERNEL_US + COLD_EXTRA_US] * 30
    busy, neighbour, clock = seen["timing"]["warnings"]
    assert "70% busy" in busy and "Another process" in neighbour and "800 MHz" in clock


def test_a_compiler_that_ignores_its_switches_is_found_out(tmp_path):
    seen = drive(tmp_path, {}, select_analysis="forced", block_mapping="declared")
    assert set(seen["setup"]["forced"]) == {"block-mapping", "select-analysis"}
    assert all("3.2.0" in remedy for remedy in seen["setup"]["forced"].values())
    assert set(seen["timing"]["forced"]) == {"block-mapping"}
    assert seen["too_many"] == seen["plain"]
