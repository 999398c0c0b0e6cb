"""Each way in which a card's machine can be broken gets its own message."""

import importlib.util
import os
import re
import shutil
import sys
from types import SimpleNamespace

import pytest

from study.targets.detect import choose_target
from study.targets.npu import stack
from tests.study.targets.npu.machine import REPOSITORY, Machine
from variants.errors import MissingRequirement

CHOOSE = """
from study.targets.detect import choose_target, MissingRequirement
try:
    print(*choose_target())
except MissingRequirement as error:
    print("stopped:", error)
"""


@pytest.mark.slow
def test_auto_takes_a_card(tmp_path):
    assert Machine(tmp_path).python("-c", CHOOSE).stdout.startswith("npu an Ascend card answers")


@pytest.mark.parametrize(
    ("torch_npu", "verdict"),
    [
        ("class npu: is_available = bool", "^torch_npu is installed, but no Ascend card"),
        (
            "raise ImportError('libascend_hal.so: cannot open shared object')",
            "^torch_npu is installed, but no",
        ),
        (
            "raise ImportError('libhccl.so: cannot open shared object')",
            "^stopped.*libhccl.*set_env.*ascend-model",
        ),
        (
            "class npu: is_available = object\n__version__ = '2.5.1.post1'",
            "^stopped.*post1 is older.*container",
        ),
    ],
)
def test_auto_passes_by_a_missing_card_and_stops_at_a_broken_stack(tmp_path, monkeypatch, torch_npu, verdict):
    (tmp_path / "torch_npu.py").write_text(torch_npu)
    monkeypatch.syspath_prepend(tmp_path)
    try:
        name, why = choose_target()
        assert name == "ascend-model"
    except MissingRequirement as error:
        why = f"stopped: {error}"
    assert re.search(verdict, why)


@pytest.mark.skipif(bool(importlib.util.find_spec("torch_npu")), reason="torch_npu is installed")
def test_auto_without_torch_npu_mentions_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert choose_target() == ("ascend-model", "no Ascend card was found")
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA H100'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert "--target cuda" in choose_target()[1]
    with pytest.raises(stack.NoCard, match="torch_npu is not installed"):
        stack.load_torch_npu()


@pytest.mark.parametrize(
    ("release", "message"),
    [
        ("3.2.0", "another Triton has overwritten.*pip install --no-deps triton-ascend==3.2.0"),
        (None, "triton-ascend is not installed.*pip install --no-deps triton-ascend==VERSION"),
    ],
)
@pytest.mark.slow
def test_community_triton_in_the_place_of_triton_ascend(tmp_path, release, message):
    assert re.search(message, Machine(tmp_path, release, packages=()).python("-c", CHOOSE).stdout)


def test_a_torch_npu_that_crashes_is_reported(tmp_path, monkeypatch):
    (tmp_path / "torch_npu.py").write_text("import os; os.abort()")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(MissingRequirement, match="failed while looking for a card"):
        choose_target()


def backend_chooses(monkeypatch, path):
    backend = SimpleNamespace(_get_npucompiler_path=lambda: str(path))
    monkeypatch.setitem(sys.modules, "triton.backends.ascend.utils", backend)


def test_compilers_without_a_version_line_are_still_told_apart(monkeypatch, tmp_path):
    def recorded(script):
        (tmp_path / "npuc").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "npuc").chmod(0o755)
        return stack.versions(SimpleNamespace(__version__="2.7.1"))["bishengir-compile"]

    backend_chooses(monkeypatch, tmp_path / "npuc")
    assert recorded("echo LLVM") == recorded("echo LLVM") != recorded("echo LLVM # rebuilt")


@pytest.mark.parametrize("absent", ["msprof", "bishengir-compile", "g++", "ASCEND_HOME_PATH"])
def test_a_missing_tool_is_named(monkeypatch, absent):
    variables = {} if absent == "ASCEND_HOME_PATH" else {"ASCEND_HOME_PATH": "/cann"}
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(shutil, "which", lambda name: None if name in (absent, "clang++") else name)
    backend_chooses(monkeypatch, "bishengir-compile")
    with pytest.raises(MissingRequirement, match=re.escape(absent)):
        stack.require_tools()


@pytest.mark.parametrize(
    ("name", "value"),
    [("TRITON_COMPILE_ONLY", "True"), ("PROFILER_SAMPLECONFIG", "{}"), ("PROFILING_MODE", "false")],
)
def test_variables_that_spoil_a_time_or_a_profile_are_refused(monkeypatch, name, value):
    monkeypatch.setattr(os, "environ", {"TRITON_DEBUG": "0", name: value})
    with pytest.raises(MissingRequirement, match=f"{name} is set.*Unset it"):
        stack.refuse_distorting_variables()


def test_the_manual_and_the_messages_pair_the_same_releases():
    manual = (REPOSITORY / "docs/ascend-card.md").read_text("utf-8")
    rows = re.findall(r"^\| (\d\.\d) \| (3\.\d\.\d)", manual, re.MULTILINE)
    assert {release: cann for cann, release in rows} == stack.CANN_BY_RELEASE


def test_each_stack_has_a_kernel_cache_of_its_own(monkeypatch):
    def folder(**identity):
        monkeypatch.setattr(os, "environ", {"ASCEND_HOME_PATH": "/cann", "TRITON_CACHE_DIR": "/cache"})
        stack.use_own_kernel_cache(identity)
        return os.environ["TRITON_CACHE_DIR"]

    assert folder(cann="8.5.0") == folder(cann="8.5.0") != folder(cann="9.0.0")
