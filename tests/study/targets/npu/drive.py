"""Takes small plans through the npu target, as the runner would, and prints what it saw as JSON."""

import dataclasses
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import torch

from study.gate.elements import gaps
from study.targets.memory import GUARD_BYTES, whole_storage
from study.targets.npu.card import open_target
from study.targets.protocol import CellFailure, Request
from tests.study.placing import place_all
from tests.study.targets.ascend_model.plans import STORE, plan_of
from variants.errors import InputError

TRY_FAILURES = ("3.2.0", "3.2.1")  # later releases raise their errors as 3.2.1 does
LONG_NAME = "a_kernel_whose_name_is_longer_than_the_runtime_keeps"


def named(plan, name):
    return dataclasses.replace(plan, kernel=name, source="\n" + plan.source.replace("copy", name))


def refusal(**request):
    try:
        open_target(Request(**request))
    except InputError as error:
        return str(error)


def main(request):
    target = open_target(Request(**request))

    def outcome(plan):
        try:
            return target.compile(plan).code_hash
        except CellFailure as failure:
            return f"{type(failure).__name__}: {failure}"

    lines = ("x = tl.insert_slice(x, extract_slice(x, (0,), (8,), (1,)), (8,), (8,), (1,))", STORE)
    plan = plan_of(*lines, "tl.store(dst_ptr + n, 7.0)", n=1600, tile=16)
    renamed = named(plan, LONG_NAME)
    plans = {"plain": plan, "too_many": dataclasses.replace(plan, launch_grid=(1024, 64))}
    if os.environ["STAND_IN_RELEASE"] in TRY_FAILURES:
        plans |= {
            "renamed": renamed,
            "single_buffered": dataclasses.replace(plan, options={"multibuffer": False}),
            "too_wide": plan_of(STORE, n=65536, tile=65536),
            "mistaken": plan_of("x += nothing"),
            "crashing": named(plan, "crashes"),
        }
    with ThreadPoolExecutor(2) as pool:
        seen = dict(zip(plans, pool.map(outcome, plans.values()), strict=True))
    tensors = place_all(plan, {"src": torch.arange(1600.0), "dst": torch.zeros(1600)})
    target.run(plan, tensors)
    seen["output_and_guard"] = whole_storage(tensors["dst"])[GUARD_BYTES // 4 + 1583 :][:18].tolist()
    tensors["dst"].zero_()
    seen["timing"] = dataclasses.asdict(target.time(renamed, tensors))
    seen["timing_left_inputs"] = not tensors["dst"].any()
    close = [torch.tensor([2**30 + step], dtype=torch.int32).to(target.device) for step in (0, 60)]
    seen["gap_of_large_integers"] = gaps(*close).item()
    seen["refusals"] = [refusal(device=2), refusal(chip="Ascend910B3")]
    print(json.dumps({**seen, "setup": dataclasses.asdict(target.setup)}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
