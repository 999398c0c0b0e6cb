"""Compiles with the installed triton-ascend.

For a family, it turns off the compiler's optimizations that do the same as a toggle, as they would hide that
toggle's effect.
"""

import dataclasses
import hashlib
import importlib
import math
import re
import signal
import subprocess
import threading
from typing import Any

from study.targets.ascend_output import compile_failure, without_locations
from study.targets.npu.stack import cann_advice, without_path
from study.targets.protocol import CellFailure, Compiled, NotLaunchable
from variants.errors import MissingRequirement
from variants.plan import Buffer, Plan
from variants.running import compile_only, load_kernel

_REMEDY = "Use a container with triton-ascend 3.2.x, where that can be turned off. In 3.6 it cannot."
BLOCK_MAPPING = {"block-mapping": f"This compiler maps programs to cores by itself. {_REMEDY}"}
SELECT_ANALYSIS = {"select-analysis": f"This compiler rewrites tl.where into slices by itself. {_REMEDY}"}

_MOST_PROGRAMS = 65535
# Graph optimization can merge programs, as block mapping does.
_AUTOMATIC_OPTIONS = ("enable_select_analysis", "enable_auto_blockify", "enable_graph_optimize")


def _small_kernel(name: str, dtype: str, value: str) -> Plan:
    source = f"""\
import triton
import triton.language as tl


@triton.jit
def {name}(head_ptr, tail_ptr):
    at = tl.arange(0, 64)
    tl.store(head_ptr + at, {value})
"""
    return Plan(name, source, (1,), tuple(Buffer(buffer, dtype, (64,), (1,)) for buffer in ("head", "tail")))


_SELECT_PROBE = _small_kernel(
    "select_probe", "float32", "tl.where(at < 16, tl.load(head_ptr + at), tl.load(tail_ptr + at))"
)
# Launched before and after a call, to delimit it in a profile. It uses a rare dtype, since some builds give
# all kernels of one dtype the same name.
MARK = _small_kernel("ablate_mark", "int16", "0")


class CardCompiler:
    def __init__(self, vendors_defaults: bool) -> None:
        import triton

        self._loading = threading.Lock()
        try:
            target = triton.runtime.driver.active.get_current_target()
        except Exception as error:
            raise MissingRequirement(
                f"triton-ascend cannot start its driver: {str(error)[-600:]}\n{cann_advice()} It also "
                "needs Python's headers."
            ) from error
        self.chip = str(target.arch)
        backend = triton.compiler.make_backend(target)
        defaults = backend.parse_options({})
        self._settable = [field.name for field in dataclasses.fields(defaults) if field.init]
        automatic = (
            [] if vendors_defaults else [name for name in _AUTOMATIC_OPTIONS if name in self._settable]
        )
        self._off = {name: False for name in automatic if getattr(defaults, name)}
        self._options = backend.parse_options(dict(self._off))
        self.settings = {
            f"option.{name}": without_path(str(value))
            for name, value in vars(self._options).items()
            if isinstance(value, int | float | str)
        }
        self.forced = {
            **(BLOCK_MAPPING if not vendors_defaults and _maps_blocks() else {}),
            **(SELECT_ANALYSIS if not vendors_defaults and self._rewrites_selects() else {}),
        }

    def prepared(self, plan: Plan) -> Plan:
        """The plan with the automatic optimizations turned off, unless its own options set them."""
        return dataclasses.replace(plan, options={**self._off, **plan.options})

    def compile(self, plan: Plan) -> Compiled:
        programs = math.prod(plan.launch_grid)
        if programs > _MOST_PROGRAMS and not BLOCK_MAPPING.keys() & self.forced:
            raise NotLaunchable(
                f"{programs:,} programs are more than the {_MOST_PROGRAMS:,} that Ascend launches without "
                "automatic block mapping. Choose a smaller workload or a wider tile."
            )
        return self.described(self._compile(plan))

    def described(self, kernel: Any) -> Compiled:
        """Hashes the last IR and the options. Not the binary, since it holds the kernel's name."""
        if not hasattr(kernel, "asm"):  # some autotuners do not return the compiled kernel
            return Compiled("")
        code = without_locations(_last_ir(kernel))
        code = re.sub(rf"@{re.escape(kernel.src.name)}\b", "@", code)
        options = [getattr(kernel.metadata, name, None) for name in self._settable if name != "kernel_name"]
        return Compiled(hashlib.sha256(f"{code}{options}{_maps_blocks()}".encode()).hexdigest())

    def _compile(self, plan: Plan) -> Any:
        try:
            with self._loading:
                load_kernel(plan.source, plan.kernel)
            return compile_only(self.prepared(plan))
        except Exception as error:  # the source holds users' code, and Triton's errors share no base
            raise compile_failure(_root_message(error)) from error

    def _rewrites_selects(self) -> bool:
        """Whether the compiler still rewrites `tl.where` into slices.

        Some releases accept the option that turns this off and ignore it, so a small kernel's IR is checked
        too.
        """
        try:
            kernel = self._compile(_SELECT_PROBE)
        except CellFailure as error:
            raise MissingRequirement(
                f"triton-ascend cannot compile a two-line kernel: {error}\n{cann_advice()}"
            ) from error
        return getattr(kernel.metadata, "enable_select_analysis", True) or "select " not in _last_ir(kernel)


def launch_failure(error: Exception) -> CellFailure:
    said = _root_message(error)
    if type(error) is RuntimeError:  # from Triton's launch stub or the runtime, not from the compiler
        return (NotLaunchable if re.search(r"6553[56]|coreDim", said) else CellFailure)(said)
    return compile_failure(said)


def _root_message(error: BaseException) -> str:
    """The message of the innermost cause, with the kernel's line if there is one.

    It stops before a failed subprocess, whose output is in the error that was raised from it.
    """
    excerpt = ""
    while True:
        if getattr(error, "src", None) and (line := getattr(getattr(error, "node", None), "lineno", 0)):
            excerpt = f" in `{error.src.splitlines()[line - 1].strip()}`"  # type: ignore[attr-defined]
        if error.__cause__ is None or isinstance(error.__cause__, subprocess.CalledProcessError):
            break
        error = error.__cause__
    said = f"{getattr(error, 'error_message', None) or f'{type(error).__name__}: {error}'}{excerpt}"
    process = error.__cause__ or error.__context__
    if isinstance(process, subprocess.CalledProcessError) and process.returncode < 0:
        said += f"\nthe process crashed ({signal.strsignal(-process.returncode)})"
    return said


def _maps_blocks() -> bool:
    """Whether the backend says that block mapping is on.

    False if this release cannot say. The profiler's count of blocks then shows it at the first timing.
    """
    backend = importlib.import_module("triton.backends.ascend.utils")
    return bool(getattr(backend, "_is_auto_map_parallel_blocks_enabled", bool)())


def _last_ir(kernel: Any) -> str:
    return kernel.asm["ttadapter" if "ttadapter" in kernel.asm else "ttir"]
