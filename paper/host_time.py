"""Host time of `causal_conv1d_update` against bare Triton launches: python -m paper.host_time"""

import json
import statistics
import time
from collections.abc import Callable

import torch

from variants import causal_conv1d_update
from variants.running import load_kernel

ROUNDS = 51
# Few enough that the launch queue never fills, which would time the device.
CALLS = 200
# As few arguments as the operator can have, so that no Triton implementation of it launches for less.
BARE = """\
import triton


@triton.jit
def bare(x_ptr, state_ptr, weight_ptr, indices_ptr, out_ptr):
    pass
"""


def host_us(call: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS * 1e6


def main() -> None:
    shapes = [(32, 2048), (33, 2048, 3), (2048, 4), (32, 2048)]
    x, state, weight, out = (torch.randn(shape, dtype=torch.bfloat16, device="cuda") for shape in shapes)
    indices = torch.arange(32, dtype=torch.int32, device="cuda")
    bare = load_kernel(BARE, "bare")
    dispatched = torch.ops.kernel_ablation.causal_conv1d_update.default  # as compiled code calls it
    calls = {
        "ours_us": lambda: causal_conv1d_update(x, state, weight, None, "silu", conv_state_indices=indices),
        "dispatched_us": lambda: dispatched(x, state, weight, None, "silu", None, indices, None),
        "bare_launch_us": lambda: bare[(128,)](x, state, weight, indices, out),
    }
    rounds = [{name: host_us(call) for name, call in calls.items()} for _ in range(ROUNDS)]
    figures = {name: statistics.median(times[name] for times in rounds) for name in calls}
    figures["ratio"] = figures["ours_us"] / figures["bare_launch_us"]
    method = f"host time to enqueue, median of {ROUNDS} alternating rounds of {CALLS} calls"
    about = {"kind": "measured", "device": torch.cuda.get_device_name(), "method": method}
    print(json.dumps(about | {name: round(value, 2) for name, value in figures.items()}, indent=1))


if __name__ == "__main__":
    main()
