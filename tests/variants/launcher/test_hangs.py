"""A launcher that never returns is stopped, and its line is named."""

import psutil
import pytest

from variants.errors import DefinitionError
from variants.launcher.loaded import Order, load_launcher

SOURCE = """\
import pathlib, signal, subprocess, time, torch, triton

@triton.jit
def kernel(out_ptr): pass

def waits(device, stuck=False):
    if stuck:
        helper = subprocess.Popen(["sleep", "600"])
        pathlib.Path("helper").write_text(str(helper.pid))
        helper.wait()
    kernel[(1,)](out := torch.zeros(1))
    return out

def slow(device, a=False, b=False, c=False):
    time.sleep(0.4)
    return waits(device)
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(function, more=""):
        (tmp_path / "测试.py").write_text(SOURCE + more, encoding="utf-8")
        return load_launcher(Order(launcher=f"测试.py:{function}", chip="Ascend910B3", cores=40, timeout_s=2))

    return load


def test_a_call_that_hangs_is_stopped_with_what_it_started(load, tmp_path):
    with pytest.raises(DefinitionError, match=r"测试.py:10: waits \(cell stuck.* in 2 s.*--timeout"):
        load("waits")
    helper = int((tmp_path / "helper").read_text())
    assert not psutil.pid_exists(helper) or psutil.Process(helper).status() == psutil.STATUS_ZOMBIE


def test_an_import_that_hangs_and_ignores_signals_is_stopped(load):
    with pytest.raises(DefinitionError, match=r"^importing 测试.py did not finish"):
        load("waits", "signal.signal(signal.SIGTERM, signal.SIG_IGN)\ntime.sleep(600)\n")


def test_the_limit_is_for_each_call(load):
    assert len(load("slow").cells) == 8
