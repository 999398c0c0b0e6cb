import multiprocessing
import os
import re
from pathlib import Path

from tests.study.targets.npu.profiles import write_profile

from . import _card


class ProfilerActivity:
    NPU = "NPU"


class ProfilerLevel:
    Level1 = "Level1"


class AiCMetrics:
    PipeUtilization = "ACL_AICORE_PIPE_UTILIZATION"


class _ExperimentalConfig:
    def __init__(self, profiler_level=None, aic_metrics=None, l2_cache=False, data_simplification=True):
        assert (profiler_level, aic_metrics) == (ProfilerLevel.Level1, AiCMetrics.PipeUtilization)
        assert l2_cache is False and data_simplification is False


def tensorboard_trace_handler(dir_name=None, worker_name=None):
    """Like the real one, this only logs a path that it refuses."""
    if not isinstance(dir_name, str) or not re.fullmatch(r"[\w./~\s-]+", dir_name, re.ASCII):
        print(f"[ERROR] profiler.py: Invalid input path: {dir_name}")
        return None

    def handler(tasks):
        folder = Path(dir_name) / f"{worker_name}_{os.getpid()}_20260101000000000_ascend_pt"
        parsed = not multiprocessing.current_process().daemon and not _card.SCENE.get("unparsed")
        write_profile(folder, tasks, parsed=parsed, block_header=_card.RELEASE.block_header)
        print("[INFO] profiler.py: All profiling data parsed in a total time of 0:00:01")

    return handler


class profile:
    def __init__(self, *, activities=None, on_trace_ready=None, experimental_config=None):
        assert activities == [ProfilerActivity.NPU] and isinstance(experimental_config, _ExperimentalConfig)
        self._handler = on_trace_ready

    def __enter__(self):
        _card.finished.clear()
        _card.profiled_launches, _card.idle = 0, True  # starting takes long enough for the clock to fall
        return self

    def __exit__(self, exe_type, exe_val, exc_tb):
        if self._handler:
            self._handler(list(_card.finished))
