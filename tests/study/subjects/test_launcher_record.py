"""What a run records of a launcher, on the real Ascend toolchain."""

import shlex
import shutil

import pytest

from tests.study.run.driving import ablate, contents, read_results

KERNEL = """
import triton
import triton.language as tl

@triton.jit
def scale_kernel(x, out, n, TWICE: tl.constexpr, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    value = tl.load(x + at, mask=at < n)
    tl.store(out + at, value + value if TWICE else value * 2, mask=at < n)
"""
LAUNCHER = """
import torch
from mine.kernels import scale_kernel

def scale(device, n=4096, TWICE=False, TILE=256):
    x = torch.randn(n, device=device)
    out = torch.empty_like(x)
    scale_kernel[(-(-n // TILE),)](x, out, n, TWICE=TWICE, TILE=TILE)
    return out

def plain(device, n=4096, TWICE=False, TILE=256):
    return 2 * torch.randn(n, device=device)
"""
FLAGS = ("--target", "ascend-model", "--vary", "TILE=256,512", "--on", "TWICE", "--draws", 200)


def files(home):
    return f"{home}/bench/my bench.py:scale", "--reference", f"{home}/bench/my bench.py:plain"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("launcher")
    written = {"src/mine/__init__.py": "", "src/mine/kernels.py": KERNEL, "bench/my bench.py": LAUNCHER}
    for name, text in written.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(home / "src")
        ended = ablate("run", *files(home), *FLAGS, "--out", home / "run")
    assert ended.code == 0, ended.err
    return home


def test_the_recorded_command_repeats_the_run_from_its_copies_alone(home, tmp_path, monkeypatch):
    assert contents(home / "run/definitions").keys() == {"my bench.py", "mine/__init__.py", "mine/kernels.py"}
    folder = shutil.copytree(home / "run", tmp_path / "moved")
    monkeypatch.chdir(folder)
    ended = ablate(*shlex.split(read_results(folder).provenance["command"])[1:], "--out", tmp_path / "again")
    assert ended.code == 0, ended.err
    assert contents(tmp_path / "again", "timings.csv") == contents(folder, "timings.csv")


def test_resuming_needs_the_same_launcher(home, tmp_path, monkeypatch):
    folder = shutil.copytree(home / "run", tmp_path / "run")
    shutil.rmtree(folder / "benchmarks")
    resume = ("run", "--resume", "--out", folder)
    assert "Give them again: 'my bench.py:scale' --reference 'my bench.py:plain'" in ablate(*resume).err
    assert "is now given" in ablate(*resume, files(home)[2], *files(home)[1:]).err
    monkeypatch.syspath_prepend(home / "src")
    ended = ablate(*resume, *files(home))
    assert ended.code == 0, ended.err
    assert contents(folder, "*.csv") == contents(home / "run", "*.csv")
