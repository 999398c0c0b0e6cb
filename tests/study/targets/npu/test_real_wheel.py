"""The stand-in has only what the target uses. All of that must exist, alike, in torch_npu's real wheels."""

import ast
import re
import subprocess
import sys
import zipfile

import pytest

from study.targets.npu import stack
from tests.study.targets.npu.machine import STAND_IN

pytestmark = pytest.mark.slow

REAL_FILES = {
    "npu/memory.py": ["npu/memory.py"],
    "npu/__init__.py": ["npu/__init__.py"],
    "npu/utils.py": ["npu/utils.py"],
    "profiler.py": ["profiler/profiler.py", "profiler/experimental_config.py"],
}


@pytest.fixture(scope="module", params=["2.7.1", "2.13.0"])
def wheel(request):
    folder = request.config.cache.mkdir(f"torch_npu-{request.param}")
    if not any(folder.glob("*.whl")):
        platforms = ["--python-version=3.11", "--platform=manylinux_2_28_x86_64", "--only-binary=:all:"]
        command = ["pip", "download", "--no-deps", "--retries=0", *platforms, f"torch_npu=={request.param}"]
        if subprocess.run([sys.executable, "-m", *command, "-d", folder], capture_output=True).returncode:
            pytest.skip(f"pip cannot download torch_npu {request.param}")
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
        yield archive


def interface(source):
    """Each public function's and class's parameters, or a class's constants."""
    found = {}
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            body = node.body if isinstance(node, ast.ClassDef) else []
            call = next((part for part in body if getattr(part, "name", "") == "__init__"), node)
            if isinstance(call, ast.FunctionDef):
                found[node.name] = [argument.arg for argument in call.args.args + call.args.kwonlyargs]
            else:
                found[node.name] = [part.targets[0].id for part in body if isinstance(part, ast.Assign)]
    return found


def exported(wheel, package):
    nodes = ast.walk(ast.parse(wheel.read(f"torch_npu/{package}/__init__.py")))
    return {alias.name for node in nodes if isinstance(node, ast.ImportFrom) for alias in node.names}


@pytest.mark.parametrize("ours", REAL_FILES)
def test_names_and_arguments_exist(wheel, ours):
    real = {"ProfilerActivity": ["NPU"]}  # compiled; its use in the wheel's source is checked below
    for file in REAL_FILES[ours]:
        real |= interface(wheel.read(f"torch_npu/{file}"))
    for name, members in interface((STAND_IN / "torch_npu" / ours).read_text()).items():
        assert set(members) <= set(real[name]), name
        if ours.startswith("npu"):  # these are called by position
            assert members == real[name][: len(members)], name


def test_names_are_reachable_where_the_target_looks(wheel):
    assert set(interface((STAND_IN / "torch_npu/profiler.py").read_text())) <= exported(wheel, "profiler")
    assert {"device", "set_device", "synchronize"} <= exported(wheel, "npu")
    assert b"ProfilerActivity.NPU" in wheel.read("torch_npu/profiler/profiler_interface.py")
    assert b"DRIVER" in wheel.read("torch_npu/npu/utils.py")
    assert b"__version__" in wheel.read("torch_npu/__init__.py")
    library = wheel.read("torch_npu/lib/libtorch_npu.so")
    assert b"vector_core_num\0" in library and b"L2_cache_size\0" in library


def test_every_variable_that_turns_the_profiler_off_is_known(wheel):
    constants = wheel.read("torch_npu/profiler/analysis/prof_common_func/_constant.py").decode()
    found = set(re.findall(r'MSPROF_\w+_ENV = "(\w+)"', constants))
    assert found == (set() if "2.7.1" in wheel.filename.rpartition("/")[2] else set(stack._MSPROF_VARIABLES))
