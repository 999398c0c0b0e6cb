import re

import pytest
from typer.testing import CliRunner

from study.cli import app
from variants.errors import InputError


def ablate(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_a_cell_prints_as_python_with_its_launch():
    shown = ablate("show", "all")
    assert compile(shown, "kernel.py", "exec")
    assert "insert_slice" in shown
    assert "#   conv1d__cat__align__grid[(32,)](x, state, weight, indices, out, slots=33, TILE=2048" in shown


def test_the_target_chooses_the_dialect_without_a_device():
    assert "load_columns" in ablate("show", "align", "--target", "cuda")
    assert "to_token_major" in ablate("show", "align", "--target", "npu")
    assert "cuda dialect" in ablate("show", "pdl")


def test_a_difference_runs_from_the_other_cell_to_this_one():
    lines = ablate("show", "grid", "--diff", "baseline").splitlines()
    assert lines[:2] == ["--- baseline", "+++ grid"]
    assert "-    start = tl.program_id(1) * TILE" in lines
    assert "+        for start in range(0, DIM, TILE):" in lines
    assert ablate("show", "all", "--diff", "grid+cat+align") == "No difference.\n"


def test_the_model_annotates_the_source_and_gives_the_ir():
    annotated = ablate("show", "all", "--target", "ascend-model", "--compiler", "released")
    assert annotated.startswith("Estimated ")
    assert "2,048 × 6-byte DMA burst" in annotated
    assert "@load_gm_to_ubuf_2d_bfloat16_t" in ablate("show", "all", "--ir", "--compiler", "released")


def test_a_cell_that_does_not_compile_exits_with_1():
    result = CliRunner().invoke(app, ["show", "baseline", "--ir", "--tile", "2048"])
    assert result.exit_code == 1
    assert "UB overflow" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["cta"], "no toggle 'cta'"),
        (["flat_load"], "flat_load requires align"),
        (["all", "--target", "npu", "--ir"], "--ir needs --target cuda or --target ascend-model"),
        (["all", "--target", "cuda", "--chip", "Ascend910B4"], "need --target ascend-model"),
        (["all", "--target", "tpu"], "no target 'tpu'"),
        (["all", "--workload", "qwen3-next"], "group of workloads"),
        (["all", "--ir", "--workload", "batch=10000000"], "the limit is"),
    ],
)
def test_bad_requests_name_their_cause(arguments, words):
    with pytest.raises(InputError, match=words):
        ablate("show", *arguments)


def test_toggles_are_listed_with_what_the_caller_must_change():
    listed = ablate("toggles")
    assert listed.startswith("cat (varied by default)\n")
    assert "The caller must change the layout of: state" in listed


def test_a_new_toggle_changes_the_kernel_and_is_never_overwritten(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ablate("toggles", "new", "想法")
    assert "tl.exp2" in ablate("show", "all", "--toggle-file", "想法.py")
    (tmp_path / "想法.py").write_text("edited")
    for name, words in [("想法", "already exists"), ("cat", "already has a toggle")]:
        with pytest.raises(InputError, match=words):
            ablate("toggles", "new", name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["edited"]


def test_the_published_workload_is_shown_on_its_own_compiler_unless_another_is_named():
    flat, padded = "@load_gm_to_ubuf_1d_bfloat16_t", "@load_gm_to_ubuf_2d_bfloat16_t"
    shown = CliRunner().invoke(app, ["show", "all", "--ir"])
    assert "tutorial compiler (reconstructed)" in shown.stderr
    assert flat in shown.stdout and padded not in shown.stdout
    assert padded in ablate("show", "all", "--ir", "--workload", "batch=31")


LAUNCHER = """
import torch, triton, triton.language as tl

@triton.jit
def scale_kernel(x, out, FAST: tl.constexpr, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.static_assert(FAST or TILE != 256)
    tl.store(out + at, tl.load(x + at) * 0.5 if FAST else tl.load(x + at) / 2)

def scale(device, FAST=False, TILE=128):
    x = torch.randn(1024, device=device)
    out = torch.empty_like(x)
    scale_kernel[(1024 // TILE,)](x, out, FAST=FAST, TILE=TILE)
    return out
"""


@pytest.fixture
def launcher(tmp_path):
    (tmp_path / "bench.py").write_text(LAUNCHER)
    return f"{tmp_path / 'bench.py'}:scale", "--vary", "FAST", "--vary", "TILE=128,256,512"


def test_a_launchers_cells_are_named_by_flags_and_levels(launcher):
    shown = ablate("show", *launcher, "all", "--diff", "TILE=128")
    assert re.search(r"(?m)^-#.*\[\(8,.*FAST=False, TILE=128", shown)
    assert re.search(r"(?m)^\+#.*\[\(2,.*FAST=True, TILE=512", shown)
    with pytest.raises(InputError, match="'SLOW' is not in the grid, which varies FAST, TILE=256"):
        ablate("show", *launcher, "SLOW")


def test_doctor_finds_a_cell_between_the_ends_that_does_not_compile(launcher):
    done = CliRunner().invoke(app, ["doctor", *launcher, "--target", "ascend-model"], catch_exceptions=False)
    assert done.exit_code == 1
    assert done.stdout.count("passed the gate") == 2 and "compiler 1.1.0" in done.stdout
    assert "3 of 4 can run\n  TILE=256: not-compiled" in done.stdout
