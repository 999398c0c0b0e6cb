"""Each way in which a card's machine can be broken gets its own message."""

import importlib.util
import os
import re
import shutil

import pytest

from study.targets.detect import choose_target
from study.targets.npu import stack
from tests.study.targets.npu.machine import Machine
from variants.errors import MissingRequirement

CHOOSE = """
from study.targets.detect import choose_target, MissingRequirement
try:
    print(*choose_target())
except MissingRequirement as error:
    print("stopped:", error)
"""
RECORD_ONLY = ("triton_ascend-3.2.0.dist-info",)


@pytest.mark.parametrize(
    ("scene", "verdict"),
    [
        ({}, "npu an Ascend card answers"),
        ({"cards": 0}, "ascend-model torch_npu is installed, but no Ascend card"),
        ({"missing_library": "libascend_hal.so"}, "ascend-model torch_npu is installed, but no Ascend card"),
        ({"missing_library": "libhccl.so"}, "stopped: .*cannot load CANN .libhccl.*set_env.sh.*ascend-model"),
    ],
)
def test_auto_takes_a_card_and_stops_at_a_broken_stack(tmp_path, scene, verdict):
    assert re.match(verdict, Machine(tmp_path).python("-c", CHOOSE, **scene).stdout)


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
    ("packages", "message"),
    [
        (RECORD_ONLY, "another Triton has overwritten.*pip install --no-deps triton-ascend==3.2.0"),
        ((), "triton-ascend is not installed"),
    ],
)
def test_community_triton_in_the_place_of_triton_ascend(tmp_path, packages, message):
    assert re.search(message, Machine(tmp_path, packages).python("-c", CHOOSE).stdout)


def test_a_torch_npu_that_crashes_is_reported(tmp_path, monkeypatch):
    (tmp_path / "torch_npu.py").write_text("import os; os.abort()")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(MissingRequirement, match="failed while looking for a card"):
        choose_target()


@pytest.mark.parametrize("absent", ["msprof", "bishengir-compile", "g++", "ASCEND_HOME_PATH"])
def test_a_missing_tool_is_named(monkeypatch, absent):
    variables = {} if absent == "ASCEND_HOME_PATH" else {"ASCEND_HOME_PATH": "/cann"}
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(shutil, "which", lambda name: None if name in (absent, "clang++") else name)
    with pytest.raises(MissingRequirement, match=re.escape(absent)):
        stack.require_tools()


def test_variables_that_distort_a_time_are_refused(monkeypatch):
    monkeypatch.setattr(os, "environ", {"TRITON_DEBUG": "0", "TRITON_COMPILE_ONLY": "True"})
    with pytest.raises(MissingRequirement, match="TRITON_COMPILE_ONLY is set"):
        stack.refuse_distorting_variables()


def test_each_stack_has_a_kernel_cache_of_its_own(monkeypatch):
    def folder(**identity):
        monkeypatch.setattr(os, "environ", {"ASCEND_HOME_PATH": "/cann", "TRITON_CACHE_DIR": "/cache"})
        stack.use_own_kernel_cache(identity)
        return os.environ["TRITON_CACHE_DIR"]

    assert folder(cann="8.5.0") == folder(cann="8.5.0") != folder(cann="9.0.0")
