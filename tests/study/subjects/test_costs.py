"""Each cell's peak memory and error, and the model's reasons for a user's kernel."""

import json
from pathlib import Path

import pytest
import torch

from study.gate.error import error_of
from tests.study.run.driving import ablate

BENCH = """
import torch

def reference(device):
    return torch.randn(1 << 18, device=device).double() * 3

def bench(device, padded=False, rough=False):
    x = torch.randn(1 << 18, device=device)

    def triple():
        own = x.repeat(4)[: len(x)] if padded else x
        return own * (3.003 if rough else 3)

    return triple
"""
KERNEL = """\
import torch, triton
import triton.language as tl

@triton.jit
def scale(x, w, out, n, COLUMN: tl.constexpr):
    column = tl.arange(0, 2048)
    flat = tl.program_id(0) * 2048 + column
    at = column if COLUMN else flat % n
    tl.store(out + flat, tl.load(x + flat) * at.to(tl.float32))

def bench(device, column=False):
    x = torch.randn(40, 2048, device=device)

    def run():
        out = torch.empty_like(x)
        scale[(40,)](x, x, out, 2048, column)
        return out

    return run
"""


def result(text, target, *flags):
    Path("bench.py").write_text(text)
    ablate("run", "bench.py:bench", "--target", target, "--out", "run", *flags)
    return json.loads(Path("run/attribution.json").read_text())["results"][0]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["ascend-model", "cuda"])
@pytest.mark.parametrize("flags", [(), ("--reference", "bench.py:reference")])
def test_each_cell_has_its_peak_and_its_error(target, flags):
    if target == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    cells = {cell["name"]: cell for cell in result(BENCH, target, "--tolerance", 0.01, *flags)["cells"]}
    assert (cells["baseline"]["peak_bytes"], cells["padded"]["peak_bytes"]) == (2 << 20, 6 << 20)
    assert cells["rough"]["error"] == pytest.approx(1e-3, rel=0.01)
    assert 1e-9 < cells["padded"]["error"] < 1e-7 if flags else cells["padded"]["error"] == 0


@pytest.mark.slow
def test_memory_that_is_taken_after_the_last_launch_counts():
    text = BENCH.replace("return own * (3.003 if rough else 3)", "return (own * 3, torch.empty(1 << 20))[0]")
    assert result(text, "ascend-model", "--vary", "rough")["cells"][0]["peak_bytes"] == 6 << 20


@pytest.mark.slow
def test_the_model_gives_the_users_line_and_its_operation():
    [cause] = result(KERNEL, "ascend-model")["causes"]["column"]
    assert (cause["kernel"], cause["file"], cause["line"]) == ("scale", "bench.py", 8)
    assert "`%`" in cause["operation"] and cause["off"] > 10 > cause["on"]


def test_an_error_passes_over_what_is_not_judged():
    want, got = torch.tensor([3.0, 4, torch.inf, 1]), torch.tensor([3.0, 4.5, torch.inf, 99])
    assert error_of(got, want, torch.tensor([False, False, False, True])).size == 0.1
    assert error_of(torch.ones(3), torch.zeros(3)) is None
    assert error_of(torch.arange(3), torch.arange(3)) is None
