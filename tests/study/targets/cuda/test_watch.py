import sys
from types import SimpleNamespace

import pynvml
import pytest

from study.targets.cuda.nvml import GpuWatch


@pytest.fixture
def gpu(monkeypatch):
    """Stands in for the driver. Only functions that the real binding has can be replaced."""
    state = SimpleNamespace(pids=[4242], reasons=pynvml.nvmlClocksEventReasonNone)
    for name, function in {
        "nvmlInit": lambda: None,
        "nvmlSystemGetDriverVersion": lambda: "580.1",
        "nvmlDeviceGetHandleByUUID": {"GPU-abc": state}.__getitem__,
        "nvmlDeviceGetComputeRunningProcesses": lambda handle: [SimpleNamespace(pid=p) for p in handle.pids],
        "nvmlDeviceGetCurrentClocksEventReasons": lambda handle: handle.reasons,
    }.items():
        monkeypatch.setattr(pynvml, name, function)
    return state


def unsupported(*_):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


@pytest.mark.parametrize("pids", [[], [4242]])
def test_our_own_process_is_no_neighbour_under_any_id(gpu, pids):
    gpu.pids = pids
    watch = GpuWatch("abc")
    assert watch.warnings() == []
    assert watch.driver_version == "580.1"


@pytest.mark.parametrize("pids", [[1, 2], [1, 2, 3]])
def test_a_process_that_arrives_later_is_noticed(gpu, pids):
    watch = GpuWatch("abc")
    gpu.pids = pids
    [warning] = watch.warnings()
    assert warning.startswith("Another process was on the GPU.")  # one text, so that it is printed once


@pytest.mark.parametrize(
    ("reason", "words"),
    [
        (pynvml.nvmlClocksEventReasonSwPowerCap, "power cap"),
        (pynvml.nvmlClocksEventReasonHwSlowdown, "hardware slowdown"),
        (pynvml.nvmlClocksEventReasonSwThermalSlowdown, "temperature"),
        (pynvml.nvmlClocksEventReasonHwThermalSlowdown, "thermal"),
        (pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown, "power brake"),
    ],
)
def test_throttling_is_named(gpu, reason, words):
    gpu.reasons = reason
    [warning] = GpuWatch("abc").warnings()
    assert "throttled" in warning and words in warning


def test_idle_and_fixed_clocks_are_not_throttling(gpu):
    gpu.reasons = pynvml.nvmlClocksEventReasonGpuIdle | pynvml.nvmlClocksEventReasonApplicationsClocksSetting
    assert GpuWatch("abc").warnings() == []


def test_one_unsupported_check_leaves_the_other(gpu, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", unsupported)
    gpu.reasons = pynvml.nvmlClocksEventReasonSwPowerCap
    blind, throttled = GpuWatch("abc").warnings()
    assert "could not be checked" in blind and "power cap" in throttled


def test_a_device_that_cannot_be_watched_does_not_pass_as_sound(gpu, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlInit", unsupported)
    assert "could not be checked (NVML" in GpuWatch("abc").warnings()[0]
    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert "nvidia-ml-py is not installed" in GpuWatch("abc").warnings()[0]
