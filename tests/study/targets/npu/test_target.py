"""The target on each release of triton-ascend, as far as the stand-in card imitates it."""

import functools
import json

import pytest

from study.targets.npu.card import open_target
from study.targets.protocol import Request
from tests.study.targets.npu.drive import LONG_NAME, TRY_FAILURES
from tests.study.targets.npu.machine import Machine
from tests.study.targets.npu.profiles import CHIP, COLD_EXTRA_US, CORES, made_up_us
from tests.study.targets.npu.releases import RELEASES
from variants.errors import InputError

pytestmark = pytest.mark.slow
KERNEL_US = made_up_us(LONG_NAME[-49:])
# One process a release, so each also stands for a kind of machine.
SHELL = {"TRITON_ALL_BLOCKS_PARALLEL": "1", "TASK_QUEUE_ENABLE": "2", "TRITON_DUMP_DIR": "/home/me"}
CONDITIONS = {
    "3.2.0": {"variables": SHELL, "skips_clean": LONG_NAME[-49:]},
    "3.2.1": {"variables": {"STAND_IN_NEIGHBOUR": "1", "STAND_IN_MHZ": "800"}, "utilization": 70},
}
REQUESTS = {"3.2.1": {"cache": "cold", "device": 1}}
every_release = pytest.mark.parametrize("release", RELEASES)


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    @functools.cache
    def drive(release):
        folder = tmp_path_factory.mktemp("card")
        raw = folder / "运行 (1)" / "raw"
        request = json.dumps({"raw_folder": str(raw), **REQUESTS.get(release, {})})
        machine = Machine(folder, release)
        done = machine.python("-m", "tests.study.targets.npu.drive", request, **CONDITIONS.get(release, {}))
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1]) | {"raw": raw}

    return drive


def test_the_device_and_stack_are_recorded(seen):
    setup = seen("3.2.0")["setup"]
    assert [setup[key] for key in ("kind", "device", "cores", "cache")] == ["measured", CHIP, CORES, "warm"]
    assert [setup["versions"][name] for name in ("torch_npu", "cann")] == ["2.7.1", "8.5.0"]
    expected = {"TASK_QUEUE_ENABLE": "2", "option.multibuffer": "True", "TRITON_DUMP_DIR": "(a path)"}
    assert expected.items() <= setup["settings"].items()


@every_release
def test_no_local_path_is_recorded(seen, release):
    assert [text for text in seen(release)["setup"]["settings"].values() if "/" in text] == []


def test_the_gate_tells_large_integers_apart_on_a_card_without_float64(seen):
    assert seen("3.2.0")["gap_of_large_integers"] == 60


def test_a_driver_that_does_not_start_names_the_cann_of_the_installed_release(tmp_path):
    done = Machine(tmp_path, "3.6.0.post2").ablate("doctor", "--target=npu", other_cann=True)
    assert done.returncode == 2 and "undefined symbol" in done.stderr
    assert "3.6.0.post2 needs CANN 9.2" in " ".join(done.stderr.split())


@every_release
def test_the_recorded_compiler_is_the_one_that_the_backend_runs(seen, release):
    build = "1.1.0 (428ab8fdab46 2026-04-30)" if release == "3.2.0" else "7.0.0 (0123456789ab 2026-07-29)"
    setup = seen(release)["setup"]
    assert setup["versions"]["bishengir-compile"] == build
    assert setup["compiler"] == f"bishengir-compile {build}"
    assert setup["versions"]["triton-ascend"] == release


@pytest.mark.parametrize("release", ["3.2.0", "3.2.1", "3.2.2"])
def test_automatic_optimizations_are_switched_off(seen, release):
    found = seen(release)
    assert found["setup"]["settings"]["TRITON_ALL_BLOCKS_PARALLEL"] == "0"
    assert found["setup"]["settings"]["option.enable_select_analysis"] == "False"
    assert found["setup"]["forced"] == found["timing"]["forced"] == {}
    assert found["too_many"].startswith("NotLaunchable: 65,536 programs")


def test_a_compiler_that_ignores_its_switches_is_found_out(seen):
    found = seen("3.6.0.post2")
    assert set(found["setup"]["forced"]) == {"block-mapping", "select-analysis"}
    assert all("triton-ascend 3.2" in remedy for remedy in found["setup"]["forced"].values())
    assert found["setup"]["settings"]["option.enable_graph_optimize"] == "False"
    assert set(found["timing"]["forced"]) == {"block-mapping"}
    assert found["too_many"] == found["plain"]


@pytest.mark.parametrize("release", TRY_FAILURES)
def test_compiling_tells_code_and_failures_apart(seen, release):
    found = seen(release)
    assert found["plain"] == found["renamed"] != found["single_buffered"]
    assert found["too_wide"].startswith("DoesNotFit: UB overflow")
    assert found["mistaken"] == "NotCompiled: NameError('nothing is not defined') in `x += nothing`"
    assert "crashed on this kernel (Segmentation fault)" in found["crashing"]


@every_release
def test_a_launch_brings_back_output_and_guard_bands(seen, release):
    assert seen(release)["setup"]["settings"]["slice_operations"] == RELEASES[release].slice_home
    assert seen(release)["output_and_guard"] == [1575, *range(1584, 1592), *range(1584, 1592), 7]


@pytest.mark.parametrize("release", ["3.2.0", "3.2.2", "3.6.0.post2"])
def test_samples_are_the_profilers_settled_durations_at_full_clock_on_restored_inputs(seen, release):
    assert seen(release)["timing"]["samples_us"] == [KERNEL_US] * 30
    assert seen(release)["timing"]["warnings"] == []
    assert seen(release)["timing_left_inputs"]


def test_launches_under_an_earlier_kernels_name_still_count(seen):
    [table] = seen("3.2.2")["raw"].rglob("kernel_details.csv")
    assert ",copy," in table.read_text() and LONG_NAME[-49:] not in table.read_text()
    assert seen("3.2.2")["timing"]["samples_us"] == [KERNEL_US] * 30


def test_a_device_or_chip_that_is_not_there_is_refused(seen):
    device, chip = seen("3.2.0")["refusals"]
    assert "numbered 0 to 1" in device and "device 0 is an Ascend910_9382" in chip


def test_raw_output_reaches_a_path_that_the_profiler_refuses(seen):
    assert len(list(seen("3.2.0")["raw"].rglob("kernel_details.csv"))) == 1


def test_a_cold_cache_on_a_busy_card(seen):
    timing = seen("3.2.1")["timing"]
    assert timing["samples_us"] == [KERNEL_US + COLD_EXTRA_US] * 30
    busy, neighbour, clock = timing["warnings"]
    assert "70% busy" in busy and "Another process" in neighbour and "800 MHz" in clock


@pytest.mark.parametrize("choice", [{"draws": 200}, {"compiler": "released"}, {"timing": "in-context"}])
def test_other_targets_choices_are_refused(choice):
    with pytest.raises(InputError, match=f"--{next(iter(choice))} is not for npu.*Leave it out"):
        open_target(Request(**choice))
