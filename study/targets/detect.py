"""`--target auto`: an Ascend card where one answers, otherwise the model."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

from study.targets.npu import stack
from variants.errors import MissingRequirement

_PROBE_TIMEOUT_S = 180
_VERDICT = "ablate-verdict:"


def choose_target() -> tuple[str, str]:
    """The target's name, and why. An Ascend stack that is installed but broken is an error."""
    if importlib.util.find_spec("torch_npu") is None:
        why = "no Ascend card was found"
        if any(Path("/dev").glob("davinci[0-9]*")):
            why = "there is an Ascend card, but torch_npu is not installed, so it cannot be used"
    else:
        verdict = _probe_in_another_process()
        if "broken" in verdict:
            raise MissingRequirement(verdict["broken"])
        if "card" in verdict:
            return "npu", f"an Ascend card answers ({verdict['card']})"
        why = "torch_npu is installed, but no Ascend card answers (`ablate doctor --target npu` says more)"
    if _has_nvidia_gpu():
        why += "; --target cuda would measure on this machine's NVIDIA GPU"
    return "ascend-model", why


def _probe_in_another_process() -> dict[str, str]:
    """Looks for a card. A broken driver can crash or hang the caller, and a working one would stay loaded."""
    code = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as m; m._print_verdict()"
    advice = "Check `npu-smi info`, or use `--target ascend-model`."
    try:
        done = subprocess.run(
            [sys.executable, "-c", code, *sys.path],
            env={**os.environ, "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        return {"broken": f"torch_npu did not answer within {_PROBE_TIMEOUT_S} s. {advice}"}
    _, found, verdict = done.stdout.decode(errors="replace").rpartition(_VERDICT)
    if found:
        return json.loads(verdict.partition("\n")[0])
    said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"status {done.returncode}"
    return {"broken": f"torch_npu failed while looking for a card ({said}). {advice}"}


def _print_verdict() -> None:
    try:
        count = stack.load_torch_npu().npu.device_count()
        stack.require_triton_ascend()
        stack.require_tools()
        verdict = {"card": f"{count} visible"}
    except stack.NoCard:
        verdict = {}
    except MissingRequirement as error:
        verdict = {"broken": str(error)}
    print(_VERDICT + json.dumps(verdict), flush=True)


def _has_nvidia_gpu() -> bool:
    try:
        return b"GPU 0" in subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return False
