"""A user's launchers and operations, with a cold cache, on a release whose defaults a family overrides."""

import json

import pytest

from tests.study.targets.npu.machine import Machine
from tests.study.targets.npu.profiles import COLD_EXTRA_US, CORES, made_up_us

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("card")
    done = Machine(folder, "3.2.2").python(
        "-m", "tests.study.targets.npu.drive_launchers", host_memory=True, skips_clean="clear"
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1]) | {"cache": folder / "triton-cache"}


def facts_of(timing):
    return {fact["name"]: fact["value"] for fact in timing["facts"]}


def test_all_of_an_operations_kernels_count_and_the_flush_does_not(seen):
    parts = [("aclnn_add", 1, made_up_us("add") + COLD_EXTRA_US), ("double", 2, 2 * made_up_us("double"))]
    assert [(each["name"], each["calls"], each["us"]) for each in seen["launches"]["kernels"]] == parts
    assert seen["launches"]["samples_us"] == [sum(us for *_, us in parts)] * 30


def test_a_cell_may_be_plain_torch(seen):
    assert seen["torch"]["samples_us"] == [made_up_us("mul") + COLD_EXTRA_US] * 30
    assert seen["torch"]["copy_us"] == made_up_us("copy_") + COLD_EXTRA_US


def test_cells_that_cannot_be_timed_say_why(seen):
    assert seen["wrong"].startswith("WrongResult")
    assert seen["too_wide"].startswith("DoesNotFit") and "UB overflow" in seen["too_wide"]
    assert "runs no kernel on the card" in seen["nothing"]


def test_a_full_card_costs_only_what_does_not_fit(seen):
    assert seen["too_large"].startswith("OutOfMemory") and "Choose a smaller workload" in seen["too_large"]
    assert seen["no_room_to_copy"]["copy_us"] is None and seen["no_room_to_copy"]["samples_us"]


def test_what_a_vendors_operator_allocates_is_no_input(seen):
    assert seen["vendors_operator"]["tensor_bytes"] == 2 * 128 * 4


def test_the_environment_is_left_alone_while_tasks_are_queued(seen):
    assert set(seen["racing_variables"]) <= {"TRITON_ALL_BLOCKS_PARALLEL"}  # the launcher's own change


def test_each_call_sees_the_launchers_inputs(seen):
    assert seen["drain"]["samples_us"] == [made_up_us("clear") + COLD_EXTRA_US] * 30


def test_the_vendors_autotuner_tunes_in_an_operation_and_in_a_launcher(seen):
    assert seen["function"]["launches"][0][0].startswith("TILE=128")
    assert [facts_of(seen[returns])["launched_blocks"] for returns in ("function", "tensor")] == [1, 1]


def test_the_vendors_autotuner_makes_its_own_configs(seen):
    assert seen["generated"]["samples_us"] == [made_up_us("halve") + COLD_EXTRA_US] * 30


def test_a_launcher_keeps_the_vendors_defaults(seen):
    settings = seen["setup"]["settings"]
    assert "TRITON_ALL_BLOCKS_PARALLEL" not in settings
    assert settings["option.enable_select_analysis"] == "True"
    assert facts_of(seen["mapped"])["launched_blocks"] == CORES
    assert seen["setup"]["forced"] == seen["mapped"]["forced"] == {} and seen["mapped"]["warnings"] == []


def test_a_launcher_that_switches_block_mapping_gets_a_binary_of_its_own(seen):
    assert facts_of(seen["unmapped"])["launched_blocks"] == 64
    assert seen["unmapped"]["launches"] != seen["mapped"]["launches"]
    assert len(list(seen["cache"].glob("*/mapping-0/*/double.ttir"))) == 1
