"""Compiles or interprets launch plans with triton-ascend, without a card.

This script runs in the toolchain's environment and imports nothing of this project. Each line on standard
input names a folder with `kernel.py` and `request.json`; a line on standard output says that `reply.json` is
there. Every request gets a forked process, so a crash or a patched module ends with it. The worker and all
that it started end when standard input closes, which also happens when its parent is killed.
"""

import contextlib
import functools
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import traceback
from collections import UserString
from collections.abc import Callable
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

SOURCE = "kernel.py"
FINAL_IR = "module.hivm.opt.mlir"


class Pointer:
    """As much of a tensor as Triton asks for."""

    device = None

    def __init__(self, dtype: str, address: int) -> None:
        self.dtype = UserString(dtype)  # Triton would take a real string for one of its own type names
        self.address, self.data = address, self

    def data_ptr(self) -> int:
        return self.address

    def cpu(self, *_: Any) -> "Pointer":
        return self

    to = copy_ = cpu


def load_kernel(name: str) -> Any:
    """The file name stays relative, so that locations in the IR do not depend on the folder."""
    import triton.language as tl
    from triton.runtime import Autotuner

    # Releases after 3.2.0 keep Ascend's own operations here, and kernels are written for those too.
    sys.modules["triton.language.extra.cann"] = cann = tl.extra.cann = ModuleType("cann")
    sys.modules["triton.language.extra.cann.extension"] = vars(cann)["extension"] = tl
    module = sys.modules["kernel"] = ModuleType("kernel")
    module.__file__ = SOURCE
    exec(compile(Path(SOURCE).read_text(encoding="utf-8"), SOURCE, "exec"), vars(module))
    kernel = getattr(module, name)
    while isinstance(kernel, Autotuner):
        kernel = kernel.fn
    return kernel


def compile_plan(request: dict[str, Any]) -> dict[str, Any]:
    """Go through Triton's own launch and stages, so that specialization and flags are a real launch's."""
    import triton
    from triton._C.libtriton import ir
    from triton.backends.ascend import compiler as ascend
    from triton.backends.compiler import GPUTarget

    def run_keeping_ir(command: list[str], **how: Any) -> Any:
        if Path(command[0]).name == "bishengir-compile":
            command = [*command, f"--save-temps={Path.cwd()}"]
        return subprocess.run(command, **how)

    def lower(source: Any, target: Any, options: dict[str, Any]) -> list[str]:
        backend = ascend.AscendBackend(target)
        parsed = backend.parse_options(options)
        context = ir.context()
        ir.load_dialects(context)
        code = source.make_ir(parsed, backend.get_codegen_implementation(), {}, context)
        metadata = {"target": target, **vars(parsed)}
        stages: dict[str, Any] = {}
        backend.add_stages(stages, parsed)
        try:
            for stage in stages.values():
                code = stage(code, metadata)
        except subprocess.CalledProcessError as error:
            # The last step, hivmc, ships only with CANN: its absence alone is no failure.
            if not (Path(FINAL_IR).exists() and b"hivmc" in error.stderr):
                raise
        return [name for name in source.signature if name not in source.constants]

    card = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("npu", request["chip"], 0),
        get_arch=lambda: request["chip"],
    )
    triton.runtime.driver.set_active(card)
    triton.compiler.compile = lower
    ascend.NPUUtils = lambda: card
    ascend.subprocess = SimpleNamespace(run=run_keeping_ir)

    pointers = {name: Pointer(buffer["dtype"], 0) for name, buffer in request["buffers"].items()}
    parameters = load_kernel(request["kernel"]).run(
        grid=None, warmup=True, **pointers, **request["arguments"], **request["options"]
    )
    printing = ["--mlir-print-op-generic", "--mlir-print-debuginfo", "--mlir-print-local-scope"]
    generic, bare = (
        subprocess.run(["bishengir-opt", FINAL_IR, *flags], capture_output=True, check=True).stdout.decode()
        for flags in (printing, [])
    )
    text = Path(FINAL_IR).read_text(encoding="utf-8")
    return {"text": text, "generic": generic, "bare": bare, "parameters": parameters}


def describe(error: BaseException) -> str:
    """The innermost cause, with the line of the kernel's source where one is known."""
    if isinstance(error, subprocess.CalledProcessError):
        said = (error.stderr + error.stdout).decode(errors="replace")
        return said or f"{Path(error.cmd[0]).name} ended with status {error.returncode}"
    line, excerpt = "", ""
    while True:
        for frame in traceback.extract_tb(error.__traceback__):
            if frame.filename == SOURCE:
                line = f"line {frame.lineno}: "
        if getattr(error, "src", None) and hasattr(getattr(error, "node", None), "lineno"):
            excerpt = f" in `{error.src.splitlines()[error.node.lineno - 1].strip()}`"  # type: ignore[attr-defined]
        if error.__cause__ is None:
            message = getattr(error, "error_message", None) or f"{type(error).__name__}: {error}"
            return f"{line}{message}{excerpt}"
        error = error.__cause__


def answer(handle: Callable[[dict[str, Any]], dict[str, Any]], folder: Path) -> None:
    os.chdir(folder)
    os.environ["TMPDIR"] = os.environ["TRITON_CACHE_DIR"] = str(folder)
    try:
        reply = handle(json.loads(Path("request.json").read_text(encoding="utf-8")))
    except BaseException as error:
        reply = {"error": describe(error)}
    Path("reply.json").write_text(json.dumps(reply), encoding="utf-8")


def serve(handle: Callable[[dict[str, Any]], dict[str, Any]], replies: int) -> None:
    for line in sys.stdin.buffer:
        folder = Path(json.loads(line))
        ended, alive = os.pipe()
        child = os.fork()
        if child == 0:
            try:
                os.setpgid(0, 0)
                os.close(replies)
                answer(handle, folder)
            finally:
                os._exit(0)
        with contextlib.suppress(OSError):
            os.setpgid(child, child)
        os.close(alive)
        abandoned = ended not in select.select([ended, sys.stdin.fileno()], [], [])[0]
        os.close(ended)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if abandoned:
            shutil.rmtree(folder, ignore_errors=True)
            return
        os.write(replies, f"{status}\n".encode())


def main(task: str) -> None:
    replies = os.dup(1)
    os.dup2(2, 1)  # Triton prints warnings
    if task == "interpret":
        os.environ["TRITON_INTERPRET"] = "1"
        sys.path.append(str(Path(__file__).parent))
        from worker_interpret import start

        serve(start(), replies)
    else:
        from triton.backends.ascend import compiler as ascend

        # Each of these starts the compiler to read its help: once is enough.
        for name in ("_check_bishengir_api_change", "_check_bishengir_is_regbased"):
            probe = functools.cache(getattr(ascend, name))
            probe()
            setattr(ascend, name, probe)
        serve(compile_plan, replies)


if __name__ == "__main__":
    main(sys.argv[1])
