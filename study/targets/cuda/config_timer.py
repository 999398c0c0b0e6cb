"""Times an autotuner's config in device time only.

Triton's `do_bench` includes the host's delay whenever the host falls behind, as it may while other cells
compile. It could then choose a slow config, and a study would blame that loss on the user's changes.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from study.targets.cuda.replay import HEAD_START_CYCLES, new_flush

_MOST_CALLS, _FEWEST_CALLS = 15, 3
_ENOUGH_MS = 10.0
# The head start doubles while the host is late. It needs a limit, as a call that synchronizes is always late.
_LONGEST_HEAD_START_CYCLES = 64 * HEAD_START_CYCLES


def time_config(call: Callable[[], object], quantiles: Sequence[float]) -> list[float]:
    """The quantiles of the call's time, in milliseconds and with a cold L2, as `do_bench` gives them."""
    call()  # loads the kernel
    flush, head_start = new_flush("cold"), HEAD_START_CYCLES
    times_ms: list[float] = []
    while not _are_enough(times_ms):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda._sleep(head_start)
        flush.zero_()
        start.record()
        call()
        end.record()
        host_was_late = start.query()
        end.synchronize()
        if host_was_late and head_start < _LONGEST_HEAD_START_CYCLES:
            head_start *= 2
        else:
            times_ms.append(start.elapsed_time(end))
    return np.quantile(times_ms, quantiles).tolist()


def _are_enough(times_ms: Sequence[float]) -> bool:
    count = len(times_ms)
    return count >= _MOST_CALLS or (count >= _FEWEST_CALLS and sum(times_ms) >= _ENOUGH_MS)
