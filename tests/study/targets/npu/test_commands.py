"""`ablate doctor` and `ablate run`, from the command line down to the stand-in card."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

from tests.study.targets.npu.machine import REPOSITORY, Machine, write_record
from tests.study.targets.npu.profiles import made_up_us

pytestmark = pytest.mark.slow

# More programs than cores in the baseline, so that block mapping shows.
SMALL = ("--workload", "batch=50,dim=32")
TINY = ("--workload", "batch=2,dim=32")
VIEWS = """\
import torch, triton, triton.language as tl

@triton.autotune([triton.Config({"SHIFT": 3})], key=["n"])
@triton.heuristics({"HAS_BIAS": lambda given: given["bias"] is not None})
@triton.jit
def add(X, Y, keep, bias, n, TILE: tl.constexpr, SHIFT: tl.constexpr, HAS_BIAS: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    y = tl.load(X + at, at < n) + tl.load(Y + at, at < n) + SHIFT
    tl.store(X + at, tl.where(tl.load(keep + at, at < n), y, 0.0), at < n)

def tensors(device):
    both = torch.randn(203, device=device)
    return both[3:103], both[103:], torch.rand(100, device=device) > 0.5

def bench(device, TILE=64, short=False):
    x, y, keep = tensors(device)
    add[(triton.cdiv(100, TILE),)](x, y, keep, None, 100 - short, TILE)
    return x

def reference(device):
    x, y, keep = tensors(device)
    return (x + y + 3) * keep
"""


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    return Machine(tmp_path_factory.mktemp("card"))


@pytest.fixture(scope="module")
def run(machine):
    """On a shared card, with a compiler that maps blocks and does not say so."""
    arguments = ("--toggles", "grid", "--blocks", 2, "--device", 1, "--out", "run", *SMALL)
    done = machine.ablate("run", *arguments, silent_block_mapping=True, variables={"STAND_IN_NEIGHBOUR": "1"})
    assert done.returncode == 0, done.stderr
    return done.stdout, machine.folder / "run"


def test_a_run_records_the_profilers_times_and_keeps_its_output(run):
    printed, folder = run
    timings = pd.read_csv(folder / "timings.csv")
    cells = timings[timings["role"] == "cell"]
    assert len(cells) == 4 and set(timings["kind"]) == {"measured"} and set(timings["target"]) == {"npu"}
    for row in cells.itertuples():
        assert row.time_us == made_up_us("conv1d__grid" if row.grid else "conv1d__baseline")
    assert len(list(folder.glob("raw/*/*/*/kernel_details.csv"))) == len(timings)
    assert "pipe.scalar" in set(pd.read_csv(folder / "facts.csv")["name"])
    assert "profiler.py" not in printed


def test_every_output_tells_of_block_mapping_and_the_neighbour(run):
    printed, folder = run
    for text in (
        printed,
        *((folder / name).read_text("utf-8") for name in ("report.html", "attribution.json")),
    ):
        words = " ".join(text.split())
        assert "not identifiable" in words and "triton-ascend 3.2" in words and "Another process" in words
    [result] = json.loads((folder / "attribution.json").read_text("utf-8"))["results"]
    assert result["factors"]["grid"]["speedup"] is None


def test_resuming_notices_another_compiler(run, tmp_path):
    done = Machine(tmp_path, "3.2.1").ablate(
        "run", "--resume", "--out", shutil.copytree(run[1], tmp_path / "run")
    )
    assert done.returncode == 2 and "bishengir-compile was '1.1.0" in done.stderr


def test_a_launcher_runs_as_it_is_and_its_times_name_their_compiler(tmp_path):
    machine, launcher = Machine(tmp_path, "3.2.2"), REPOSITORY / "docs/examples/flags.py:scale_rows"
    arguments = ("--target", "npu", "--device", 1, "--workload", "rows=4,cols=256", "--blocks", 1)
    done = machine.ablate("run", launcher, *arguments, "--out", "run", host_memory=True)
    assert done.returncode == 0, done.stderr
    cells = pd.read_csv(tmp_path / "run/timings.csv").query("role == 'cell'")
    assert len(cells[["RECIPROCAL", "WHOLE_ROW"]].drop_duplicates()) == 4
    assert set(cells["time_us"]) == {made_up_us("scale_kernel")}
    assert set(cells["compiler"]) == {"bishengir-compile 7.0.0 (0123456789ab 2026-07-29)"}


def test_doctor_gates_a_launcher_with_views_and_compiles_the_cells_between_its_ends(machine):
    (machine.folder / "views.py").write_text(VIEWS)
    arguments = ("--reference", "views.py:reference", "--vary", "TILE=64,65536,128", "--vary", "short")
    done = machine.ablate("doctor", "views.py:bench", *arguments, "--target", "npu", host_memory=True)
    assert re.search(r"baseline: passed the gate.*\n  \S*short\S*: wrong", done.stdout), done.stderr
    assert "TILE=65536: not-compiled: views.py:17: UB overflow" in done.stdout


def test_doctor_puts_confounds_first_and_predicts_the_run(tmp_path):
    done = Machine(tmp_path, "3.6.0.post2").ablate(
        "doctor", "--target=npu", "--toggles=cat", "--blocks=3", *TINY
    )
    assert done.returncode == 0, done.stderr
    assert re.match(r"Confounds\n  cat: not identifiable.*triton-ascend 3.2", done.stdout)
    assert f"baseline: passed the gate, {made_up_us('conv1d__baseline')} µs measured" in done.stdout
    assert re.search(r"about \d+ (s|min) for up to \d+ timings", done.stdout)


def test_doctor_keeps_a_profile_that_was_not_parsed(machine):
    done = machine.ablate("doctor", "--target=npu", "--toggles=grid", *TINY, unparsed=True)
    assert done.returncode == 1
    assert "wrote no kernel_details.csv" in done.stdout and "not predicted" in done.stdout
    kept = Path(re.search("raw output is kept in (/.*)", done.stderr)[1])
    assert list(kept.rglob("stars_soc.data*"))
    shutil.rmtree(kept)


def test_npu_asked_for_by_name_never_falls_back(machine):
    done = machine.ablate("doctor", "--target=npu", "--toggles=grid", cards=0)
    assert (done.returncode, done.stdout) == (2, "")
    assert "finds no Ascend card" in done.stderr and "Traceback" not in done.stderr


def test_torch_npu_without_cann_breaks_only_the_npu_target(tmp_path):
    broken, scene = Machine(tmp_path), {"missing_library": "libhccl.so"}
    record = write_record(tmp_path / "site-packages", "torch_npu", "2.7.1")
    (record / "entry_points.txt").write_text("[torch.backends]\ntorch_npu = torch_npu:_autoload\n")
    assert "libhccl.so" in broken.python("-c", "import torch", **scene).stderr

    assert "set_env.sh" in broken.ablate("run", **scene).stderr
    model = broken.ablate("doctor", "--target=ascend-model", "--toggles=grid", *TINY, **scene)
    assert model.returncode == 0 and model.stdout.count("µs estimated") == 2
    (tmp_path / "times.csv").write_text("fuse,time_us\n0,20\n1,10\n")
    report = json.loads(broken.ablate("report", "times.csv", "--json", **scene).stdout)
    assert report["results"][0]["speedup"] == pytest.approx(2)
