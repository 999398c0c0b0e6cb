import json

import pytest

from tests.study.run.driving import ablate

SOURCE = """\
import torch_npu
from vllm.triton_utils import tl, triton

open("ran", "w")


@triton.autotune(configs=[], key=["size"])
@triton.jit
def scale(x, out, size, TILE: tl.constexpr = 1024):
    index = tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.store(out + index, tl.exp(tl.load(x + index, index < size)), index < size)
"""
LAUNCHER = """\
import torch
import triton
import triton.language as tl


@triton.jit
def scale(x, out, TILE: tl.constexpr):
    index = tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.store(out + index, tl.exp(tl.load(x + index)))


def bench(device, programs=2, THEN_ADD=False):
    x, out = torch.rand(2, programs * 1024, device=device)

    def work():
        scale[(programs,)](x, out, 1024)
        return out + x if THEN_ADD else out

    return work if THEN_ADD else work()
"""
pytestmark = pytest.mark.slow
POINTERS = ("--arg", "x=*fp32", "--arg", "out=*fp32")
WHOLE = ("--grid", "64", *POINTERS, "--arg", "size=65536")


@pytest.fixture(autouse=True)
def kernel_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(SOURCE, encoding="utf-8-sig", newline="\r\n")


def test_only_the_kernel_is_taken_from_a_projects_file(tmp_path):
    ended = ablate("estimate", "mine.py:scale", *WHOLE, "--json")
    result = json.loads(ended.out)
    assert (ended.code, result["kind"]) == (0, "estimated")
    assert 0 < result["low"] < result["us"] < result["high"]
    assert {row["line"] for row in result["lines"] if "load" in row["cause"]} == {11}
    assert not (tmp_path / "ran").exists()


def test_the_text_names_the_compiler_and_starts_with_the_hottest_line():
    ended = ablate(
        "estimate", "mine.py", *WHOLE, "--grid", "2", "--arg", "TILE=16384", "--compiler", "tutorial"
    )
    lines = ended.out.splitlines()
    assert "tutorial compiler (reconstructed)" in lines[0]
    assert "line 11: tl.store(out + index" in lines[5] and "dma_bursts" not in ended.out


def test_a_launcher_is_estimated_as_its_kernel_is_and_an_operation_adds_its_torch_work(tmp_path):
    (tmp_path / "bench.py").write_text(LAUNCHER)
    bare, launched, operation = (
        json.loads(ablate("estimate", *arguments, "--json").out)
        for arguments in (
            ("bench.py:scale", "--grid", "8", *POINTERS, "--arg", "TILE=1024"),
            ("bench.py:bench", "--workload", "programs=8"),
            ("bench.py:bench", "--workload", "programs=8,THEN_ADD=True"),
        )
    )
    assert launched["us"] == pytest.approx(bare["us"]) and launched["launch_grid"] == [8]
    assert launched["floor"] == bare["floor"] and bare["floor"]["bytes"] == 2 * 4 * 8 * 1024
    kernel, added = operation["kernels"]
    assert kernel["us"] == pytest.approx(bare["us"]) and (added["name"], added["rough"]) == ("aten.add", True)
    assert operation["us"] == pytest.approx(kernel["us"] + added["us"], rel=0.03)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("absent.py:scale", *WHOLE), "Cannot read absent.py"),
        (("mine.py:scale", *POINTERS), "needs its launch grid"),
        (("mine.py:scale", *WHOLE, "--workload", "size=3"), "are for a launcher"),
        (("mine.py:bench", *POINTERS), "with --workload"),
        (("mine.py:other", *WHOLE), "one of scale"),
        (("mine.py", "--grid", "64", *POINTERS), "needs a value for size"),
        (("mine.py", *WHOLE, "--arg", "sise=3"), "no parameter 'sise'"),
        (("mine.py", *WHOLE, "--grid", "0x4"), "positive sizes"),
        (("mine.py", "--grid", "64", "--arg", "x=*fp64", "--arg", "out=*fp32", "--arg", "size=9"), "*fp64"),
        (("mine.py", *WHOLE, "--draws", "0"), "from 200 to 10,000"),
        (("mine.py", *WHOLE, "--chip", "Ascend950"), "does not cover the chip 'Ascend950'"),
        (("mine.py", *WHOLE, "--arg", "TILE=131072"), "UB overflow"),
    ],
)
def test_bad_input_is_named(arguments, message):
    ended = ablate("estimate", *arguments)
    assert (ended.code, ended.out) == (2, "")
    assert message in ended.err
