"""`ablate run FILE.py:FUNCTION` from end to end, on the model and on a GPU if there is one."""

import ast
import json
import shlex
from pathlib import Path

import pytest
import torch

from tests.study.run.driving import ROOT, ablate

EXAMPLES = ROOT / "docs" / "examples"
SHORT = ("fusion", "flags", "old_and_new", "change_type", "change_layout", "warps")
OPS = """\
import triton
import triton.language as tl

from .maths import twice

SHIFT = tl.constexpr(3)


@triton.autotune([triton.Config({"TILE": 256}), triton.Config({"TILE": 512})], key=["n"])
@triton.heuristics({"HAS_BIAS": lambda given: given["bias"] is not None})
@triton.jit
def update(X, Y, keep, bias, Out, n, floor, KIND: tl.constexpr, TILE: tl.constexpr,
           HAS_BIAS: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    y = twice(tl.load(X + at, at < n).to(KIND)) + tl.load(Y + at, at < n) + SHIFT
    if HAS_BIAS:
        y += tl.load(bias)
    tl.store(Out + at, tl.where(tl.load(keep + at, at < n), tl.maximum(y, floor), 0.0), at < n)


def launch(x, y, keep, bias, n):
    grid = lambda meta: (triton.cdiv(n, meta["TILE"]),)
    update[grid](x, y, keep, bias, x, n, float("-inf"), tl.float32)
"""
MATHS = "import triton\n\n\n@triton.jit\ndef twice(x):\n    return 2 * x\n"
BENCH = """\
import torch
from mine.ops import launch


def tensors(device, n):
    both = torch.randn(2 * n + 3, device=device)
    return both[3 : n + 3], both[n + 3 :], torch.rand(n, device=device) > 0.5


def bench(device, n=1000, how="plain"):
    if how == "absent":
        raise NotImplementedError("not written yet")
    x, y, keep = tensors(device, n)
    bias = torch.zeros(1, device=device)
    launch(x, y, keep, bias if how == "bias" else None, n - 100 * (how == "short"))
    return x


def reference(device, n):
    x, y, keep = tensors(device, n)
    return (2 * x + y + 3) * keep
"""


@pytest.fixture(params=["ascend-model", "cuda"])
def target(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    # Back to back, since other tests may share the GPU.
    quick = ("--blocks", 2, "--timing", "back-to-back") if request.param == "cuda" else ("--draws", 200)
    return ("--target", request.param, *quick)


def cells(run):
    [result] = json.loads((run / "attribution.json").read_text())["results"]
    return {"+".join(cell["on"]): cell for cell in result["cells"]}


def statuses(run):
    return {name: cell["status"] for name, cell in cells(run).items()}


def launches(run):
    [file] = run.glob("kernels/*.plans.json")
    return [
        json.dumps(each["launch"] | {"file": ""} if each["launch"] else list(each["sources"].values()))
        for each in json.loads(file.read_text())["kernels"]
    ]


@pytest.mark.parametrize("name", [*SHORT, "rotary", "cross_entropy"])
def test_an_example_runs_as_its_first_lines_say(name, target, tmp_path, monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    command = ast.get_docstring(ast.parse(Path(f"{name}.py").read_text())).partition("ablate ")[2]
    words = shlex.split(command.partition("`")[0].replace("--target cuda", "").replace("4,1,2,8,16", "4,8"))
    smaller = {
        "fusion": ["--workload", "n=16384"],
        "flags": ["--workload", "rows=8,cols=256", "--on", "RECIPROCAL"],
        "rotary": ["--workload", "tokens=140,heads=2", "--on", "all_heads"],
        "cross_entropy": ["--workload", "tokens=4,vocab=5001", "--on", "wide_tile,more_warps,padded"],
    }
    ended = ablate(*words, *smaller.get(name, []), *target, "--out", tmp_path / "run")
    assert ended.code == 0, ended.err
    assert set(statuses(tmp_path / "run").values()) == {"ok"}
    assert len(set(launches(tmp_path / "run"))) == len(cells(tmp_path / "run")) > 1


@pytest.mark.parametrize("name", SHORT)
def test_an_example_has_at_most_15_lines_around_its_kernel(name):
    text = (EXAMPLES / f"{name}.py").read_text()
    lines = text.split("\n")
    for node in ast.parse(text).body:
        for decorator in getattr(node, "decorator_list", []):
            lines[decorator.lineno - 1 : node.end_lineno] = [""] * (node.end_lineno - decorator.lineno + 1)
    assert len(list(filter(None, lines))) <= 15


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine").mkdir()
    for name, text in {"mine/ops.py": OPS, "mine/maths.py": MATHS, "bench.py": BENCH}.items():
        Path(name).write_text(text)
    return tmp_path / "run"


def test_a_packages_kernel_is_gated_as_it_is_launched(project, target):
    flags = ("--vary", "how=plain,bias,short,absent", "--reference", "bench.py:reference")
    ended = ablate("run", "bench.py:bench", *flags, *target, "--out", project)
    assert ended.code == 1, ended.err
    assert statuses(project) == {
        "": "ok",
        "how=bias": "ok",
        "how=short": "wrong",
        "how=absent": "unsupported",
    }
    assert "bench.py:12: not written yet" in ended.err
    assert "TILE=" in cells(project)[""]["tuned"]["update"]
    assert {path.name for path in (project / "definitions").rglob("*.py")} == {
        "bench.py",
        "ops.py",
        "maths.py",
    }


def test_autotunes_configs_are_levels_and_a_changed_kernel_is_not_resumed(project, target):
    assert ablate("run", "bench.py:bench", "--vary", "autotune=1,2", *target, "--out", project).code == 0
    assert [json.loads(each)["launch_grid"] for each in launches(project)] == [[4], [2]]
    before = cells(project)
    assert ablate("run", "bench.py:bench", "--resume", "--out", project).code == 0
    assert cells(project) == before
    Path("mine/maths.py").write_text(MATHS.replace("2 * x", "x + x"))
    ended = ablate("run", "bench.py:bench", "--resume", "--out", project)
    assert (ended.code, "cannot be resumed" in ended.err) == (2, True)


def test_a_level_that_does_not_fit_is_recorded_and_the_rest_count(project):
    Path("bench.py").write_text((EXAMPLES / "change_type.py").read_text().replace("2048", "TILE"))
    Path("bench.py").write_text(Path("bench.py").read_text().replace("int64):", "int32, TILE=0):"))
    flags = ("--vary", "TILE=128,2048,65536", "--target", "ascend-model", "--draws", 200)
    ended = ablate("run", "bench.py:advance", *flags, "--out", project)
    assert statuses(project) == {"": "ok", "TILE=2048": "ok", "TILE=65536": "not-compiled"}, ended.err
    [result] = json.loads((project / "attribution.json").read_text())["results"]
    assert result["speedup"] == pytest.approx(
        cells(project)[""]["us"] / cells(project)["TILE=2048"]["us"], 0.2
    )
