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

import numpy as np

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


def interpret_plan(request: dict[str, Any]) -> dict[str, Any]:
    """Each buffer's whole storage is a file, which the kernel changes in place."""
    storages = {name: np.memmap(name, np.uint8, "r+") for name in request["buffers"]}
    confine_accesses(storages)
    pointers = {
        name: Pointer(buffer["dtype"], storages[name].ctypes.data + buffer["offset_bytes"])
        for name, buffer in request["buffers"].items()
    }
    with np.errstate(all="ignore"):
        load_kernel(request["kernel"])[tuple(request["launch_grid"])](**pointers, **request["arguments"])
    return {}


def confine_accesses(storages: dict[str, Any]) -> None:
    """The interpreter follows raw addresses. Past the guard bands, an access could go unnoticed."""
    from triton.runtime.interpreter import interpreter_builder as builder

    spans = [(storage.ctypes.data, storage.ctypes.data + storage.size) for storage in storages.values()]

    def checked(access: Callable[..., Any], mask_at: int, *arguments: Any) -> Any:
        addresses = arguments[0].data
        addresses = addresses[np.broadcast_to(arguments[mask_at].data, addresses.shape).astype(bool)]
        if addresses.size:
            low, high = int(addresses.min()), int(addresses.max())
            if not any(start <= low and high < end for start, end in spans):
                raise IndexError(f"program {builder.grid_idx} accesses memory far outside its buffers")
        return access(*arguments)

    builder.create_masked_load = functools.partial(checked, builder.create_masked_load, 1)
    builder.create_masked_store = functools.partial(checked, builder.create_masked_store, 2)


def add_ascend_operations() -> None:
    """The interpreter of 3.2.0 lacks these."""
    import triton.language as tl
    from triton.runtime import interpreter
    from triton.runtime.interpreter import TensorHandle

    def integer(value: Any) -> int:
        return int(value.handle.data.item() if isinstance(value, tl.tensor) else value)

    def window(ful: Any, offsets: Any, sizes: Any, strides: Any) -> Any:
        axes = []
        for length, *numbers in zip(ful.handle.data.shape, offsets, sizes, strides, strict=True):
            offset, size, stride = map(integer, numbers)
            if offset < 0 or offset + (size - 1) * stride >= length:
                raise IndexError(f"a slice of {size} from {offset} leaves an axis of {length}")
            axes.append(offset + np.arange(size) * stride)
        return np.ix_(*axes)

    def block(data: Any, dtype: Any) -> Any:
        return tl.tensor(TensorHandle(data, dtype), tl.block_type(dtype, list(data.shape)))

    def extract_slice(ful: Any, offsets: Any, sizes: Any, strides: Any) -> Any:
        return block(ful.handle.data[window(ful, offsets, sizes, strides)], ful.dtype)

    def insert_slice(ful: Any, sub: Any, offsets: Any, sizes: Any, strides: Any) -> Any:
        data = ful.handle.data.copy()
        data[window(ful, offsets, sizes, strides)] = sub.handle.data
        return block(data, ful.dtype)

    def get_element(src: Any, indice: Any) -> Any:
        ones = [1] * len(indice)
        data = src.handle.data[window(src, indice, ones, ones)]
        return tl.tensor(TensorHandle(data.reshape(1), src.dtype), src.dtype)

    def gather(src: Any, index: Any, axis: Any) -> Any:
        return block(np.take_along_axis(src.handle.data, index.handle.data, integer(axis)), src.dtype)

    def patch_tensor(tensor: Any, plain: Any = interpreter._patch_lang_tensor) -> None:
        plain(tensor)
        tensor.__index__ = integer  # its own fails on numpy 2.4 and later

    interpreter._patch_lang_tensor = patch_tensor
    for operation in (extract_slice, insert_slice, get_element, gather):
        setattr(tl, operation.__name__, operation)
        setattr(tl.tensor, operation.__name__, operation)
    tl.compile_hint = tl.multibuffer = lambda *_, **__: None
    tl.parallel = lambda *bounds, **_: range(*map(integer, bounds))


def add_bfloat16_arithmetic() -> None:
    """The interpreter would compute on the bits as integers, and truncate where hardware rounds."""
    import triton.language as tl
    from triton.runtime.interpreter import TensorHandle
    from triton.runtime.interpreter import interpreter_builder as builder

    def widen(bits: Any) -> Any:
        return (bits.astype(np.uint32) << 16).view(np.float32)

    def narrow(values: Any) -> Any:
        bits = values.astype(np.float32).view(np.uint32)
        rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16  # to nearest, ties to even
        return np.where(np.isnan(values), 0x7FC0, rounded).astype(np.uint16)

    plain_cast, plain_binary = builder.cast_impl, builder.binary_op

    def cast(source: Any, to: Any) -> Any:
        if source.dtype.scalar.is_bf16():
            source = TensorHandle(widen(source.data), tl.float32)
        if to.scalar.is_bf16():
            return TensorHandle(narrow(source.data), tl.bfloat16)
        return plain_cast(source, to)

    def binary(left: Any, right: Any, operation: Any) -> Any:
        if not left.dtype.scalar.is_bf16():
            return plain_binary(left, right, operation)
        result = operation(widen(left.data), widen(right.data))
        return TensorHandle(result if result.dtype == bool else narrow(result), tl.bfloat16)

    builder.cast_impl, builder.binary_op = cast, binary
    builder.get_bf16 = lambda value: TensorHandle(narrow(np.array([value])), tl.bfloat16)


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
        add_ascend_operations()
        add_bfloat16_arithmetic()
        serve(interpret_plan, replies)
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
