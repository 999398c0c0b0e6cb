"""What all tests share, and which of them `--quick` runs."""

import os

os.environ.setdefault("TORCH_DEVICE_BACKEND_AUTOLOAD", "0")
# The tests start hundreds of processes. Where bytecode is not kept, each would compile our source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

import torch
from hypothesis import settings

# Triton reads this when it is first imported.
if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Leave out slow tests, and hide the compiler.")


def pytest_configure(config):
    if config.option.quick:
        config.option.markexpr = "not slow"
        # With a file in place of its folder, a test that reaches for the compiler fails at once.
        cache = config.cache.mkdir("a-test-that-needs-the-compiler-must-be-marked-slow")
        (cache / "kernel-ablation").touch()
        os.environ["XDG_CACHE_HOME"] = str(cache)
        os.environ.pop("ABLATE_TOOLCHAIN", None)
