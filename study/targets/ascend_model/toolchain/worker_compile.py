"""How the worker compiles a plan. Like `worker.py`, it imports nothing of this project."""

import os
import subprocess
import sys
from collections import UserString
from collections.abc import Callable
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import triton
import triton.language as tl
from triton._C.libtriton import ir
from triton.backends.ascend import compiler as ascend
from triton.backends.compiler import GPUTarget
from triton.language.extra.ascend import libdevice
from triton.runtime import Autotuner
from worker import SOURCE
from worker_tutorial import fence_reshapes, lower_as_the_tutorial

_GENERIC = ("--mlir-print-op-generic", "--mlir-print-debuginfo", "--mlir-print-local-scope")


class Pointer:
    """As much of a tensor as Triton asks for."""

    def __init__(self, dtype: str, address: int) -> None:
        self.dtype = UserString(dtype)  # Triton would take a real string for one of its own type names
        self.data_ptr = lambda: address


def add_module_aliases() -> None:
    """Lets kernels import Ascend's operations by the module names of later releases, or of vLLM."""
    reexported = {**vars(tl), "triton": triton, "tl": tl, "tldevice": libdevice, "HAS_TRITON": True}
    aliases = {
        "triton.language.extra.cann.extension": vars(tl),
        "triton.language.extra.cann.libdevice": vars(libdevice),
        "vllm_ascend.ops.triton.triton_utils": reexported,
        "vllm.triton_utils": reexported,
    }
    for alias, names in aliases.items():
        path, *parts = alias.split(".")
        module = sys.modules.setdefault(path, ModuleType(path))
        for part in parts:
            path += f".{part}"
            setattr(module, part, module := sys.modules.setdefault(path, ModuleType(path)))
        vars(module).update({name: value for name, value in names.items() if not name.startswith("__")})


def load_kernel(name: str) -> Any:
    """The file name stays relative, so that locations in the IR do not depend on the folder."""
    module = sys.modules["kernel"] = ModuleType("kernel")
    module.__file__ = SOURCE
    exec(compile(Path(SOURCE).read_text(encoding="utf-8"), SOURCE, "exec"), vars(module))
    kernel = getattr(module, name)
    while isinstance(kernel, Autotuner):
        kernel = kernel.fn
    return kernel


def compile_plan(request: dict[str, Any]) -> dict[str, Any]:
    """Go through Triton's own launch, so that specialization and flags are a real launch's."""
    card = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("npu", request["chip"], 0),
        get_arch=lambda: request["chip"],
    )
    triton.runtime.driver.set_active(card)
    triton.compiler.compile = lambda source, target, options: _lower(source, target, options, request)
    ascend.NPUUtils = lambda: card
    pointers = {
        name: Pointer(buffer["dtype"], buffer["offset_bytes"]) for name, buffer in request["buffers"].items()
    }
    return load_kernel(request["kernel"]).run(
        grid=None, warmup=True, **pointers, **request["arguments"], **request["options"]
    )


def _lower(source: Any, target: Any, options: dict[str, Any], request: dict[str, Any]) -> dict[str, Any]:
    backend = ascend.AscendBackend(target)
    parsed = backend.parse_options(options)
    context = ir.context()
    ir.load_dialects(context)
    metadata = {"target": target, **vars(parsed)}
    module = source.make_ir(parsed, backend.get_codegen_implementation(), {}, context)
    ttir = str(ascend.make_ttir(module, metadata, parsed))
    reply: dict[str, Any] = {
        "ttir": _transform(ascend._get_triton_adapter_opt_path(), ttir, *_GENERIC),
        "parameters": [name for name in source.signature if name not in source.constants],
    }
    if request["front_end_only"]:
        return reply
    if old := request["old_adapter"]:
        linalg = lower_as_the_tutorial(ttir, lambda text, *flags: _transform(old, text, *flags))
        linalg += '// parallel_mode = "simd"\n'  # 3.2.0 looks for these words, which rc4 does not write
    else:
        linalg = ascend.ttir_to_linalg(ttir, metadata, parsed, named_ops=True)
    if request["flat_loads"]:
        linalg = fence_reshapes(linalg)
    final, said = _back_end(linalg, metadata, parsed, request["flags"])
    generic, bare = (_transform("bishengir-opt", final, *flags) for flags in (_GENERIC, ()))
    return {**reply, "text": final, "generic": generic, "bare": bare, "said": said}


def _back_end(linalg: str, metadata: dict[str, Any], options: Any, flags: list[str]) -> tuple[str, str]:
    """The final IR, and what the compiler printed."""
    final, said = Path("final.mlir").absolute(), []
    os.environ["FINAL_IR"] = str(final)  # where the stand-in for the last stage leaves it

    def run(command: list[str], **how: Any) -> Any:
        done = subprocess.run([*command, *flags], **how)
        said.append((done.stdout + done.stderr).decode(errors="replace"))
        Path(f"{command[-1]}.o").touch()  # Triton goes on to read the binary
        return done

    ascend.subprocess = SimpleNamespace(run=run)
    ascend.linalg_to_bin_enable_npu_compile_A2_A3(linalg, metadata, options)
    return final.read_text(encoding="utf-8"), "".join(said)


def _transform(program: str, text: str, *flags: str) -> str:
    done = subprocess.run([program, *flags], input=text.encode(), capture_output=True, check=True)
    return done.stdout.decode()


def start() -> Callable[[dict[str, Any]], dict[str, Any]]:
    # Each of these checks starts the compiler to read its help text, so they are answered in advance. The
    # first only decides the name of a binary that we never build.
    ascend._check_bishengir_api_change = lambda: True
    regbased = ascend._check_bishengir_is_regbased()
    ascend._check_bishengir_is_regbased = lambda: regbased
    add_module_aliases()
    return compile_plan
