"""Gates and times each of launchers.py, and prints what it saw as JSON."""

import dataclasses
import json
import tempfile
from pathlib import Path

from study.subjects.cell_run import CellRun, RightResults
from study.subjects.users_functions import Launcher
from study.targets.npu.card import open_target
from study.targets.protocol import CellFailure, Request
from variants.launcher.order import Call, Order


def main():
    target = open_target(Request(cache="cold", users_code=True))

    def outcome(function, gated=True, **levels):
        order = Order(launcher=f"{Path(__file__).with_name('launchers.py')}:{function}")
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
        return timing | {"launches": [(ran.config, ran.compiled.code_hash) for ran in seen.launches]}

    seen = {form: outcome("several", form=form) for form in ("launches", "torch", "wrong", "too_wide")}
    seen |= {"nothing": outcome("several", False, form="nothing"), "drain": outcome("drain")}
    seen |= {
        returns: outcome("vendor_tuned", False, returns=returns)
        for returns in ("function", "tensor", "generated")
    }
    seen |= {"mapped": outcome("mapped", False), "unmapped": outcome("mapped", False, mapping="0")}
    print(json.dumps({**seen, "setup": dataclasses.asdict(target.setup)}))


if __name__ == "__main__":
    main()
