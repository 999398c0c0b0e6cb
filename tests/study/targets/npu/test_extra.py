"""What pip would do for `.[npu]` on a card's machine, with empty wheels for every package."""

import importlib
import json
import subprocess
import sys
import venv
import zipfile

import pytest
from packaging.requirements import Requirement

from tests.study.targets.npu.machine import REPOSITORY, write_record

pytestmark = pytest.mark.slow

toml = importlib.import_module("tomllib" if sys.version_info >= (3, 11) else "tomli")
PROJECT = toml.loads((REPOSITORY / "pyproject.toml").read_text("utf-8"))["project"]
# Newest releases pull as the real ones do.
INDEX = [
    ("torch", "2.14.0", ["triton==3.8.0"]),
    ("torch_npu", "2.14.0", ["torch==2.14.*"]),
    ("triton", "3.8.0", []),
    ("triton", "3.2.0", []),
    ("triton_ascend", "3.2.0", []),
    ("numpy", "2.4.0", []),
    ("numpy", "1.26.4", []),
    ("pandas", "3.1.0", ["numpy>=2"]),
    ("pandas", "2.3.0", ["numpy>=1.26"]),
]
CPU_TORCH = ("torch", "2.9.0+cpu", [])
MACHINES = {
    "torch alone": [CPU_TORCH],
    "old torch": [("torch", "2.5.1", []), ("torch_npu", "2.5.1", ["torch==2.5.1"])],
    "torch without its label": [("torch", "2.7.1", []), ("torch_npu", "2.7.1", ["torch==2.7.1+cpu"])],
    "release candidate": [CPU_TORCH, ("triton_ascend", "3.2.0rc4", [])],
    "community Triton removed": [CPU_TORCH, ("triton_ascend", "3.2.1", ["triton==3.2.0"])],
}


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    own = [*map(Requirement, PROJECT["dependencies"])]
    for each in map(Requirement, PROJECT["optional-dependencies"]["npu"]):
        condition = f"extra == 'npu' and {each.marker}" if each.marker else "extra == 'npu'"
        own.append(Requirement(f"{each.name}{each.specifier}; {condition}"))
    least = {
        each.name.replace("-", "_"): next((s.version for s in each.specifier if s.operator == ">="), "1")
        for each in own
    }
    others = [(name, version, []) for name, version in least.items() if name not in {n for n, *_ in INDEX}]
    for name, version, requires in (*INDEX, *others, ("kernel_ablation", "1", own)):
        record = write_record(folder, name, version, requires)
        with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(
                f"{record.name}/METADATA", (record / "METADATA").read_text() + "Provides-Extra: npu\n"
            )
            wheel.writestr(f"{record.name}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
    return folder


@pytest.mark.parametrize("machine", MACHINES)
def test_the_extra_leaves_the_vendors_stack_alone(wheels, tmp_path, machine):
    venv.create(tmp_path, symlinks=True)
    numpy = ("numpy", "1.26.4" if sys.version_info < (3, 13) else "2.4.0", [])
    for package in (*MACHINES[machine], numpy):
        write_record(next(tmp_path.glob("lib/*/site-packages")), *package)
    pip = [
        sys.executable,
        "-m",
        "pip",
        "--isolated",
        "--python",
        tmp_path / "bin/python",
        "install",
        "--quiet",
    ]
    flags = ["--dry-run", "--report", "-", "--no-index", "--find-links", wheels, "kernel-ablation[npu]"]
    done = subprocess.run([*pip, *flags], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    added = {each["metadata"]["name"] for each in json.loads(done.stdout)["install"]}
    assert {"pybind11", "pandas"} <= added
    assert not added & {"torch", "torch_npu", "triton", "triton_ascend", "numpy"}
