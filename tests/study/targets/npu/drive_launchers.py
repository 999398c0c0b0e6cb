"""Gates and times each of launchers.py, and prints what it saw as JSON."""

import dataclasses
import json
from pathlib import Path

from study.subjects.resident import Launcher
from study.targets.npu.card import open_target
from study.targets.protocol import CellFailure, Request
from variants.launcher.order import Call, Order


def main():
    target = open_target(Request(cache="cold", users_code=True))

    def outcome(function, gated=True, **levels):
        launcher = Launcher(target, Order(launcher=f"{Path(__file__).with_name('launchers.py')}:{function}"))
        call, baseline = Call(str(levels), "", tuple(levels.items())), Call("{}", "", ())
        try:
            seen = launcher.gate(call, baseline, "the baseline") if gated else launcher.look(call)
            timing = dataclasses.asdict(launcher.time(call))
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
