"""Noticing another process on the GPU, or a throttled clock, through NVIDIA's management library."""

import importlib
from typing import Any

from study.targets import sharing

# Bits of nvmlClocksEventReasons. Idling and clocks fixed by an administrator are not throttling.
_THROTTLES = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x20: "temperature",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}


class GpuWatch:
    """Watches the GPU with this UUID, which unlike an index does not depend on CUDA_VISIBLE_DEVICES."""

    def __init__(self, uuid: str) -> None:
        self.driver_version = "unknown"
        self._why_unavailable = ""
        try:
            self._nvml: Any = importlib.import_module("pynvml")
        except ImportError:
            self._why_unavailable = "nvidia-ml-py is not installed"
            return
        try:
            self._nvml.nvmlInit()
            self.driver_version = str(self._nvml.nvmlSystemGetDriverVersion())
            self._handle = self._nvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
        except self._nvml.NVMLError as error:
            self._why_unavailable = f"NVML: {error}"

    def warnings(self) -> list[str]:
        """Warnings about the GPU right now. This process must already have a CUDA context on it."""
        if self._why_unavailable:
            return [f"Other processes and throttling could not be checked ({self._why_unavailable})."]
        found = []
        for subject, check in (("Other processes", self._other_processes), ("Throttling", self._throttling)):
            try:
                found += check()
            except self._nvml.NVMLError as error:
                found.append(f"{subject} could not be checked (NVML: {error}).")
        return found

    def serves_one_process(self) -> bool:
        """Whether the GPU is in exclusive-process mode, as it often is on a cluster."""
        if self._why_unavailable:
            return False
        try:
            mode = self._nvml.nvmlDeviceGetComputeMode(self._handle)
        except self._nvml.NVMLError:
            return False
        return mode == self._nvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS

    def _other_processes(self) -> list[str]:
        # Counted, not matched by id: inside a container NVML gives the host's process ids.
        if len(self._nvml.nvmlDeviceGetComputeRunningProcesses(self._handle)) <= sharing.device.processes:
            return []
        return [
            "Another process was on the GPU. Find an idle one with nvidia-smi and choose it with --device."
        ]

    def _throttling(self) -> list[str]:
        bits = self._nvml.nvmlDeviceGetCurrentClocksEventReasons(self._handle)
        causes = ", ".join(cause for bit, cause in _THROTTLES.items() if bits & bit)
        return (
            [f"The GPU's clock was throttled ({causes}). See nvidia-smi -q -d PERFORMANCE."] if causes else []
        )
