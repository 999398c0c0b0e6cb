"""What all tests share, and which of them `--quick` runs."""

import gc
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

os.environ.setdefault("TORCH_DEVICE_BACKEND_AUTOLOAD", "0")
# The tests start hundreds of processes. Where bytecode is not kept, each would compile our source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# The workers already fill the cores, and a second thread of torch's or numpy's would only spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
import torch
from hypothesis import settings

from study.process import forking
from tests.preloaded import popen

TESTS = Path(__file__).parent
SLOW = tuple(line for line in (TESTS / "slow.txt").read_text().splitlines() if line[:1].isalpha())

# Triton reads this when it is first imported.
if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")
    forking.subprocess = SimpleNamespace(**{**vars(subprocess), "Popen": popen})

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Leave out slow tests, and hide the compiler.")


def pytest_ignore_collect(collection_path, config):
    """Even importing a slow file would cost the quick tests time."""
    if config.option.quick and collection_path.is_relative_to(TESTS):
        return collection_path.relative_to(TESTS).as_posix().startswith(SLOW) or None
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.removeprefix("tests/").startswith(SLOW):
            item.add_marker("slow")


def pytest_unconfigure():
    gc.unfreeze()  # or Triton would report its objects as leaked


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk through all of torch, pandas and matplotlib


def pytest_configure(config):
    if config.option.quick:
        config.option.markexpr = "not slow"
        # With a file in place of its folder, a test that reaches for the compiler fails at once.
        cache = config.cache.mkdir("a-test-that-needs-the-compiler-must-be-marked-slow")
        (cache / "kernel-ablation").touch()
        os.environ["XDG_CACHE_HOME"] = str(cache)
        os.environ.pop("ABLATE_TOOLCHAIN", None)
