"""The vendor's software stack: checks that it is complete, and records what in it can affect a time."""

import functools
import hashlib
import importlib
import importlib.util
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType

from study.targets.versions import installed_version
from variants.errors import MissingRequirement

# The CANN that each release of triton-ascend was built for. A .post release needs the same.
CANN_BY_RELEASE = {"3.2.0": "8.5", "3.2.1": "9.0", "3.2.2": "9.1", "3.6.0": "9.2"}

_WITHOUT_A_CARD = "`--target ascend-model` needs none of this."
_WHICH_RELEASES = "docs/ascend-card.md lists the releases that go with each CANN."
_OLDEST_TORCH = (2, 6)
_SOURCE_CANN = (
    "Run `source /usr/local/Ascend/cann/set_env.sh` in this shell (before CANN 8.5, the folder is "
    "ascend-toolkit), or install CANN if there is none."
)
_REFUSED_VARIABLES = {
    "TRITON_INTERPRET": "no kernel would run on the card",
    "TRITON_COMPILE_ONLY": "launches would be skipped",
    "TRITON_REGISTER_TENSOR_MSPROF": "launches may be skipped",
    "TRITON_DEBUG": "kernels would carry debugging checks",
    "TRITON_ENABLE_SANITIZER": "kernels would be instrumented",
    "TRITON_DEVICE_PRINT": "launches would open a debugging channel",
    "TRITON_KERNEL_OVERRIDE": "other code than the gated source could run",
}
_MSPROF_VARIABLES = ("PROFILER_SAMPLECONFIG", "PROFILING_MODE")
_RECORDED_PREFIXES = ("TRITON_", "ASCEND_RT_", "PYTORCH_NPU_")
_RECORDED_VARIABLES = ("TASK_QUEUE_ENABLE", "ASCEND_LAUNCH_BLOCKING", "ENABLE_UNPUBLISHED_FEATURE")
_version = functools.partial(installed_version, absent="unknown")
_SLICE_OPERATIONS = ("extract_slice", "insert_slice", "get_element")
# The modules in which one release or another defines those operations.
_SLICE_HOMES = ("triton.language.extra.cann.extension", "triton.language")


class NoCard(MissingRequirement):
    """Nothing is broken, but no card answers."""


def load_torch_npu() -> ModuleType:
    """Import torch_npu and see that a card answers."""
    if importlib.util.find_spec("torch_npu") is None:
        raise NoCard(
            "torch_npu is not installed. Use the vendor's container, or install the CPU build of torch and "
            f"then `pip install --no-deps torch_npu==VERSION`. {_WHICH_RELEASES} {_WITHOUT_A_CARD}"
        )
    try:
        torch_npu = importlib.import_module("torch_npu")
    except Exception as error:
        raise _import_failure(error) from error
    if not torch_npu.npu.is_available():
        raise NoCard(
            "torch_npu works but finds no Ascend card. Check `npu-smi info` and ASCEND_RT_VISIBLE_DEVICES; a "
            f"container must be started with its /dev/davinci* devices. {_WITHOUT_A_CARD}"
        )
    # Checked here and not in pyproject.toml, since pip would then replace the vendor's torch.
    if tuple(map(int, torch_npu.__version__.split(".")[:2])) < _OLDEST_TORCH:
        raise MissingRequirement(
            f"torch_npu {torch_npu.__version__} is older than any that triton-ascend runs with. Use a newer "
            f"container. {_WHICH_RELEASES}"
        )
    return torch_npu


def _import_failure(error: Exception) -> MissingRequirement:
    cause: BaseException = error
    while inner := cause.__cause__ or cause.__context__:
        cause = inner
    said = str(cause).strip().partition("\n")[0]
    if "libascend_hal" in said:
        return NoCard(
            f"The Ascend driver is missing ({said}). Install it, or mount /usr/local/Ascend/driver into the "
            f"container. {_WITHOUT_A_CARD}"
        )
    if "cannot open shared object" in said or "ASCEND_" in said:
        problem = f"torch_npu is installed but cannot load CANN ({said}). {_SOURCE_CANN}"
    elif isinstance(cause, ModuleNotFoundError):
        problem = f"torch_npu needs a package that is not installed ({said}). Install it with pip."
    else:
        problem = (
            f"torch_npu {_version('torch_npu')} does not load with torch {_version('torch')} ({said}). "
            "It needs the CPU build of torch, with the same first three version numbers as its own."
        )
    return MissingRequirement(f"{problem} {_WITHOUT_A_CARD}")


def require_triton_ascend() -> None:
    version = _version("triton-ascend")
    repair = "pip uninstall -y triton triton-ascend && pip install --no-deps triton-ascend"
    if version == "unknown":
        raise MissingRequirement(
            f"triton-ascend is not installed. It replaces community Triton: `{repair}==VERSION`. "
            f"{_WHICH_RELEASES} {_WITHOUT_A_CARD}"
        )
    try:
        if "ascend" not in importlib.import_module("triton.backends").backends:
            raise LookupError("no Ascend backend")
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and not (error.name or "").startswith("triton"):
            raise MissingRequirement(
                f"triton-ascend needs {error.name} and does not declare it: `pip install {error.name}`."
            ) from error
        raise MissingRequirement(
            f"triton-ascend {version} is installed, but another Triton has overwritten its `triton` folder "
            f"({error}). Repair it with `{repair}=={version}`; releases after 3.2.0 come from the vendor's "
            f"package index. {_WITHOUT_A_CARD}"
        ) from error


def require_tools() -> None:
    if shutil.which("msprof") is None:
        raise MissingRequirement(f"msprof, which parses profiles, is not on PATH. {_SOURCE_CANN}")
    if not (os.environ.get("CC") or shutil.which("clang++") or shutil.which("g++")):
        raise MissingRequirement("triton-ascend builds its launcher with a C++ compiler. Install g++.")
    if not os.environ.get("ASCEND_HOME_PATH"):
        raise MissingRequirement(f"ASCEND_HOME_PATH is not set. {_SOURCE_CANN}")
    _compiler_path()


def _compiler_path() -> str:
    """The compiler that triton-ascend will use. From 3.2.1 it prefers its packaged one to that on PATH."""
    try:
        found = importlib.import_module("triton.backends.ascend.utils")._get_npucompiler_path()
    except OSError:
        found = ""
    if path := shutil.which(
        found[0] if isinstance(found, tuple) else found
    ):  # some releases return (path, env)
        return path
    raise MissingRequirement(f"bishengir-compile, the Ascend compiler, is not on PATH. {_SOURCE_CANN}")


def _compiler_build() -> str:
    """The compiler's version line, without its name and build folder. If it has none, the binary's hash."""
    path = _compiler_path()
    try:
        said = subprocess.run([path, "--version"], capture_output=True, errors="replace", timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        raise MissingRequirement(f"{path} does not start ({error}). {_SOURCE_CANN}") from None
    if line := re.match(r"bishengir-compile (.+)", said):
        return re.sub(r"/\S+ ", "", line[1]).strip()
    return f"sha256:{hashlib.sha256(Path(path).read_bytes()).hexdigest()[:12]}"


def refuse_distorting_variables() -> None:
    for name, effect in _REFUSED_VARIABLES.items():
        if os.environ.get(name, "").lower() not in ("", "0", "false", "off"):
            raise MissingRequirement(f"{name} is set, so {effect}. Unset it.")
    for name in _MSPROF_VARIABLES:
        if os.environ.get(name):  # even to "false"
            raise MissingRequirement(
                f"{name} is set, so torch_npu would turn its profiler off. Unset it, and do not start this "
                "command under msprof."
            )


def cann_advice() -> str:
    """Says which CANN the installed triton-ascend needs."""
    version = _version("triton-ascend")
    if cann := CANN_BY_RELEASE.get(version.partition(".post")[0]):
        return f"triton-ascend {version} needs CANN {cann}."
    return f"triton-ascend {version} needs the CANN that it was built for. {_WHICH_RELEASES}"


def without_path(setting: str) -> str:
    """A setting as a run records it. Paths are left out, because runs get published and moved."""
    return "(a path)" if "/" in setting else setting


def recorded_variables() -> dict[str, str]:
    return {
        name: without_path(value)
        for name, value in sorted(os.environ.items())
        if (name.startswith(_RECORDED_PREFIXES) or name in _RECORDED_VARIABLES)
        and not name.endswith(("_CACHE_DIR", "_HOME"))
    }


def bind_slice_operations() -> str:
    """Makes the slice operations available as `tl.insert_slice` and so on.

    Releases define them in different modules. Returns the name of the module that has them.
    """
    language = importlib.import_module("triton.language")
    for home in _SLICE_HOMES:
        try:
            module = importlib.import_module(home)
        except ImportError:
            continue
        if all(hasattr(module, name) for name in _SLICE_OPERATIONS):
            vars(language).update({name: getattr(module, name) for name in _SLICE_OPERATIONS})
            return home
    raise MissingRequirement(
        f"triton-ascend {_version('triton-ascend')} has no slice operations in {' or '.join(_SLICE_HOMES)}. "
        f"Install one of {', '.join(CANN_BY_RELEASE)}."
    )


def versions(torch_npu: ModuleType) -> dict[str, str]:
    def cann(module: str) -> str:
        try:
            return str(torch_npu.npu.utils.get_cann_version(module)) or "unknown"
        except (AttributeError, RuntimeError):
            return "unknown"

    return {
        "python": platform.python_version(),
        "torch": str(sys.modules["torch"].__version__),
        "torch_npu": str(torch_npu.__version__),
        "triton-ascend": _version("triton-ascend"),  # `triton.__version__` is the same in several releases
        "bishengir-compile": _compiler_build(),
        "cann": cann("CANN"),
        "driver": cann("DRIVER"),
    }


def use_own_kernel_cache(identity: Mapping[str, str]) -> None:
    """Triton's cache key leaves out CANN and block mapping, so a shared cache can hold the wrong binary."""
    key = hashlib.sha256(repr((sorted(identity.items()), os.environ["ASCEND_HOME_PATH"])).encode())
    shared = Path(os.environ.get("TRITON_HOME", Path.home()), ".triton", "cache")
    name = f"ablate-{key.hexdigest()[:16]}"
    folder = Path(os.environ.get("TRITON_CACHE_DIR") or shared)
    os.environ["TRITON_CACHE_DIR"] = str(folder if folder.name == name else folder / name)
