"""The private environment that holds the Ascend compiler.

triton-ascend overwrites the `triton` package and needs Python 3.11 or older, so it cannot share ours.
uv makes the environment, since it can fetch a Python. pip fills it, so that the user's mirrors are followed.
"""

import csv
import ctypes
import hashlib
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout
from uv import find_uv_bin

from study.targets.ascend_model.disk_cache import cache_folder
from study.targets.ascend_model.toolchain.choice import (
    COMPILERS,
    NEWEST_VERSION,
    RELEASED,
    RELEASED_VERSION,
    SUBTRACTION,
    NamedCompiler,
    default_compiler,
)
from variants.errors import InputError, MissingRequirement

FRONT_END, BACK_END = "triton-ascend", "ascendnpu-ir"


@dataclass(frozen=True)
class _Download:
    title: str
    sizes: str
    pins: Mapping[str, str]

    @property
    def requirements(self) -> list[str]:
        return [f"{name}=={version}" for name, version in self.pins.items()]


_RELEASED = _Download(
    "the Ascend toolchain",
    "a 220 MB download, 750 MB on disk",
    {
        FRONT_END: "3.2.0",
        BACK_END: RELEASED_VERSION,
        "numpy": "1.26.4",
        "pybind11": "2.13.6",
        "setuptools": "75.8.0",
    },
)
_OLD_FRONT_END = _Download(
    "the tutorial's front end", "a 55 MB download, 170 MB on disk", {FRONT_END: "3.2.0rc4"}
)
# Each of these is used with the front end from `_RELEASED`.
_OTHER_BACK_ENDS = {
    NEWEST_VERSION: _Download(
        f"the Ascend back end {NEWEST_VERSION}",
        "a 135 MB download, 490 MB on disk"
        if platform.machine() == "aarch64"
        else "a 160 MB download, 560 MB on disk",
        {BACK_END: NEWEST_VERSION},
    )
}
_PYTHONS = ">=3.10,<3.12"
_HOST_PYTHON_IS_SUPPORTED = sys.version_info < (3, 12)
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Environment:
    folder: Path

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def packages(self) -> Path:
        return max(self.folder.glob("lib/python3.*/site-packages"), default=self.folder)

    def record(self, package: str) -> Path:
        """The installer's list of the package's files, with their sizes and hashes."""
        pattern = f"{package.replace('-', '_')}-*.dist-info/RECORD"
        return max(self.packages.glob(pattern), default=self.packages / pattern)

    def version(self, package: str) -> str:
        return self.record(package).parent.stem.partition("-")[2]

    def defect(self, download: _Download = _RELEASED) -> str | None:
        """The first thing that is missing or damaged, or a front end other than the one our worker needs."""
        if not self.python.exists():
            return f"{self.python} is missing"
        packages = self.packages
        for name in download.pins:
            record = self.record(name)
            if not record.is_file():
                return f"{name} is not installed in it"
            for row in csv.reader(record.read_text(encoding="utf-8", errors="replace").splitlines()):
                # A row is a path, a hash and a size. pip may rewrite .pyc files, so theirs are ignored.
                if len(row) == 3 and row[2] and not row[0].startswith("..") and not row[0].endswith(".pyc"):
                    file = packages / row[0]
                    if not file.is_file() or str(file.stat().st_size) != row[2]:
                        return f"{file} is missing or changed"
        if FRONT_END in download.pins and self.version(FRONT_END) != download.pins[FRONT_END]:
            return f"it has {FRONT_END} {self.version(FRONT_END)}, and needs {download.pins[FRONT_END]}"
        return None


@dataclass(frozen=True)
class Toolchain(Environment):
    name: str = ""  # empty if only the build's version line identifies it
    edits: tuple[str, ...] = ()
    old_front_end: Environment | None = None  # lowers Triton's IR in place of the environment's own
    other_back_end: Environment | None = None

    @property
    def back_end(self) -> Environment:
        return self.other_back_end or self

    @property
    def back_end_files(self) -> Path:
        return self.back_end.packages / "ascendnpuir"

    @property
    def search_path(self) -> str:
        """The PATH for the compiler. Our stand-in for its last stage comes first.

        The environment's `bin` precedes the vendor's, since it may hold wrappers that run an emulator.
        """
        folders = (
            Path(__file__).with_name("stand_in"),
            self.back_end.folder / "bin",
            self.back_end_files / "bin",
        )
        return os.pathsep.join([*map(str, folders), os.defpath])


def find_toolchain(compiler: str | None = None) -> Toolchain:
    """A named compiler is installed or mended first. An environment given by its path is never changed."""
    compiler = default_compiler() if compiler is None else compiler
    if compiler in COMPILERS:
        return _named_toolchain(COMPILERS[compiler])
    # `Path.expanduser` would raise for an unknown user.
    toolchain = Toolchain(Path(os.path.expanduser(compiler)).absolute())  # noqa: PTH111
    from_shell = compiler == os.environ.get("ABLATE_TOOLCHAIN")
    if not from_shell and not (compiler and toolchain.folder.is_dir()):
        raise InputError(
            f"There is no compiler {compiler!r}. Choose {', '.join(COMPILERS)}, or an environment's folder."
        )
    if defect := toolchain.defect():
        given, remedy = ("ABLATE_TOOLCHAIN=", "Unset it") if from_shell else ("", f"Choose {RELEASED}")
        raise MissingRequirement(
            f"{given}{compiler} is not a usable Ascend toolchain: {defect}. "
            f"{remedy} to have one installed. {_by_hand([_RELEASED])}"
        )
    return toolchain


def _named_toolchain(compiler: NamedCompiler) -> Toolchain:
    _require_supported_system()
    front_end = _OLD_FRONT_END if SUBTRACTION in compiler.edits else None
    back_end = _OTHER_BACK_ENDS.get(compiler.back_end_version)
    needed = [download for download in (_RELEASED, front_end, back_end) if download]
    return Toolchain(
        _installed(_RELEASED, needed).folder,
        compiler.name,
        compiler.edits,
        old_front_end=_installed(front_end, needed) if front_end else None,
        other_back_end=_installed(back_end, needed) if back_end else None,
    )


def _installed(download: _Download, needed: Sequence[_Download]) -> Environment:
    """Installs the download if need be. A failure lists all `needed` wheels, to be fetched in one go."""
    pins = hashlib.sha256(" ".join([platform.machine(), *download.requirements]).encode()).hexdigest()[:8]
    environment = Environment(cache_folder() / f"ascend-{pins}")
    if environment.defect(download):
        try:
            _install_once(environment, download, needed)
        except OSError as error:
            raise MissingRequirement(
                f"Cannot install {download.title} in {environment.folder.parent}: {error}. "
                "Set XDG_CACHE_HOME to a writable folder with 1 GB free."
            ) from error
    return environment


def _require_supported_system() -> None:
    system, machine = platform.system(), platform.machine()
    if system != "Linux" or machine not in ("x86_64", "aarch64") or platform.libc_ver()[0] != "glibc":
        raise MissingRequirement(
            f"The Ascend compiler is built only for glibc Linux on x86_64 and aarch64, and this is {system} "
            f"on {machine}. Use a Debian or Ubuntu container, or WSL. `ablate report` works here as it is."
        )


def _install_once(environment: Environment, download: _Download, needed: Sequence[_Download]) -> None:
    folder = environment.folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder.with_suffix(".lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        print(f"Waiting for another run that is installing {download.title}.", file=sys.stderr)
        lock.acquire()
    try:
        defect = environment.defect(download)
        if defect is None:
            return
        action = f"Mending ({defect})" if folder.exists() else "Installing"
        print(f"{action} {download.title} in {folder}: {download.sizes}.", file=sys.stderr)
        for leftover in folder.parent.glob(f"{folder.name}.partial-*"):
            shutil.rmtree(leftover, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix=f"{folder.name}.partial-", dir=folder.parent) as staging:
            built = _build(Path(staging), download, needed)
            if folder.exists():
                folder.rename(Path(staging) / "damaged")
            built.folder.rename(folder)
    finally:
        lock.release()


def _build(staging: Path, download: _Download, needed: Sequence[_Download]) -> Environment:
    built = Environment(staging / "environment")
    if failure := _create(built, staging):
        raise MissingRequirement(
            f"The Ascend compiler needs Python 3.10 or 3.11, and none was found or could be fetched:\n"
            f"{failure}\nInstall one (apt, conda or pyenv), put it on PATH and run again. {_by_hand(needed)}"
        )
    if failure := _pip_install(download, built, staging):
        fetches = "".join(
            f"  python3.11 -m pip download --no-deps -d WHEELS {' '.join(each.requirements)}\n"
            for each in needed
        )
        raise MissingRequirement(
            f"Could not install {download.title}:\n{failure}\nCheck the network and the free disk space, "
            "then run again; pip's mirror settings are followed. With no network, fetch the wheels "
            f"elsewhere, and run with PIP_NO_INDEX=1 PIP_FIND_LINKS=WHEELS:\n{fetches}{_by_hand(needed)}"
        )
    if defect := built.defect(download):
        raise MissingRequirement(
            f"The install of {download.title} is incomplete: {defect}. {_by_hand(needed)}"
        )
    return built


def _by_hand(needed: Sequence[_Download]) -> str:
    """Advice on making the environment by hand. The last back end in `needed` is the one asked for."""
    versions = [download.pins[BACK_END] for download in needed if BACK_END in download.pins]
    whole = replace(_RELEASED, pins={**_RELEASED.pins, BACK_END: versions[-1]})
    return (
        "Or make an environment yourself with Python 3.10 or 3.11, and give its folder as --compiler or "
        "ABLATE_TOOLCHAIN:\n"
        f"  python3.11 -m venv FOLDER && FOLDER/bin/pip install {' '.join(whole.requirements)}"
    )


def _python() -> str:
    """An interpreter's path, or a range for uv to look for on PATH and else to fetch."""
    if _HOST_PYTHON_IS_SUPPORTED:
        return sys.executable
    # uv sees only the versions of pyenv that are switched on.
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    return str(max(pyenv.glob("versions/3.1[01].*/bin/python"), default=_PYTHONS))


def _create(environment: Environment, staging: Path) -> str | None:
    options = ["--directory", str(staging), "--no-project", "--no-cache", "--quiet", "--color", "never"]
    return _run([find_uv_bin(), "venv", *options, "--python", _python(), str(environment.folder)], staging)


def _pip_install(download: _Download, environment: Environment, staging: Path) -> str | None:
    python_version = environment.packages.parent.name.removeprefix("python")
    place = ["--target", str(environment.packages), "--python-version", python_version, "--no-user"]
    options = ["--no-deps", "--no-compile", "--no-cache-dir", "--quiet", "--disable-pip-version-check"]
    return _run([sys.executable, "-m", "pip", "install", *place, *options, *download.requirements], staging)


def _run(command: Sequence[str], staging: Path) -> str | None:
    """Runs an installer, which is killed if this process dies. On failure, returns its last lines."""
    prctl = ctypes.CDLL(None).prctl
    # pip's rules for the user's own environment, such as a container's pinned numpy, are not for this one.
    overrides = {"PIP_CONSTRAINT": os.devnull, "PIP_REQUIRE_VIRTUALENV": "0", "TMPDIR": str(staging)}
    done = subprocess.run(
        command,
        env={**os.environ, **overrides},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
    )
    if done.returncode == 0:
        return None
    return "\n".join(f"  {line}" for line in done.stderr.splitlines()[-8:]) or f"  exit {done.returncode}"
