"""Gates and times each of launchers.py, and prints what it saw as JSON."""

import dataclasses
import json
import sys
import tempfile
from pathlib import Path

from study.subjects.cell_run import CellRun, RightResults
from study.subjects.users_functions import Launcher
from study.targets.npu.card import open_target
from study.targets.protocol import CellFailure, Request
from variants.launcher.options import Call, LauncherOptions


def main():
    target = open_target(Request(cache="cold", users_code=True))
    card = sys.modules["torch_npu"]._card

    def outcome(function, gated=True, **levels):
        order = LauncherOptions(launcher=f"{Path(__file__).with_name('launchers.py')}:{function}")
        launcher = Launcher(target, order, Path(tempfile.mkdtemp(dir=".")))
        run, baseline = (CellRun(launcher, Call("", "", each)) for each in (tuple(levels.items()), ()))
        try:
            seen = run.call()
            if gated:
                run.check(RightResults(baseline.as_baseline, "the baseline", None, baseline.call().drawn))
            run.time_on_host()
            timing = dataclasses.asdict(run.time()) | {"copy_us": run.copy_us()}
        except CellFailure as failure:
            return f"{type(failure).__name__}: {failure}"
        launches = [(ran.config, ran.compiled.code_hash) for ran in seen.launches]
        return timing | {"launches": launches, "tensor_bytes": seen.tensor_bytes}

    seen = {form: outcome("several", form=form) for form in ("launches", "torch", "wrong", "too_wide")}
    seen |= {"nothing": outcome("several", False, form="nothing"), "drain": outcome("drain")}
    seen |= {
        returns: outcome("vendor_tuned", False, returns=returns)
        for returns in ("function", "tensor", "generated")
    }
    seen |= {"mapped": outcome("mapped", False), "unmapped": outcome("mapped", False, mapping="0")}
    seen["vendors_operator"] = outcome("vendors_operator", fused=True)
    seen["racing_variables"] = sorted(card.racing_variables)
    card.SCENE["most_elements"] = 1000
    seen |= {
        "too_large": outcome("sized", False, elements=2000),
        "no_room_to_copy": outcome("sized", False, elements=500),
    }
    print(json.dumps({**seen, "setup": dataclasses.asdict(target.setup)}))


if __name__ == "__main__":
    main()
