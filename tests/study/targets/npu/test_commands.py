"""`ablate doctor` and `ablate run`, from the command line down to the stand-in card."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

from tests.study.targets.npu.machine import Machine
from tests.study.targets.npu.profiles import made_up_us

# More programs than cores in the baseline, so that block mapping shows.
SMALL = ("--workload", "batch=50,dim=32")
TINY = ("--workload", "batch=2,dim=32")


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    return Machine(tmp_path_factory.mktemp("card"))


@pytest.fixture(scope="module")
def run(machine):
    """On a shared card, with a compiler that maps blocks and does not say so."""
    arguments = ("--toggles", "align,grid", "--blocks", 2, "--device", 1, "--out", "run", *SMALL)
    done = machine.ablate("run", *arguments, block_mapping="silent", variables={"STAND_IN_NEIGHBOUR": "1"})
    assert done.returncode == 0, done.stderr
    return done.stdout, machine.folder / "run"


def test_a_run_records_the_profilers_times_and_keeps_its_output(run):
    printed, folder = run
    timings = pd.read_csv(folder / "timings.csv")
    cells = timings[timings["role"] == "cell"]
    assert len(cells) == 8 and set(timings["kind"]) == {"measured"} and set(timings["target"]) == {"npu"}
    for row in cells.itertuples():
        name = "__".join(toggle for toggle in ("align", "grid") if getattr(row, toggle)) or "baseline"
        assert row.time_us == made_up_us(f"conv1d__{name}")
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
        assert "not identifiable" in words and "triton-ascend 3.2.0" in words and "Another process" in words
    [result] = json.loads((folder / "attribution.json").read_text("utf-8"))["results"]
    assert result["factors"]["grid"]["speedup"] is None


def test_doctor_puts_confounds_first_and_predicts_the_run(tmp_path):
    done = Machine(tmp_path).ablate(
        "doctor", "--toggles", "cat", "--blocks", 3, *TINY, select_analysis="forced"
    )
    assert done.returncode == 0, done.stderr
    assert re.match(r"Confounds\n  cat: not identifiable.*triton-ascend 3.2.0", done.stdout)
    assert f"baseline: passed the gate, {made_up_us('conv1d__baseline')} µs measured" in done.stdout
    assert re.search(r"about \d+ (s|min) for up to \d+ timings", done.stdout)


def test_doctor_keeps_a_profile_that_was_not_parsed(machine):
    done = machine.ablate("doctor", "--toggles", "cat", *TINY, unparsed=True)
    assert done.returncode == 1
    assert "wrote no kernel_details.csv" in done.stdout and "not predicted" in done.stdout
    kept = Path(re.search("raw output is kept in (/.*)", done.stderr)[1])
    assert list(kept.rglob("stars_soc.data*"))
    shutil.rmtree(kept)


@pytest.mark.parametrize(
    ("arguments", "scene", "message"),
    [
        ((), {"cards": 0}, "finds no Ascend card"),
        (("--device", 2), {}, "numbered 0 to 1"),
        (("--chip", "Ascend910B3"), {}, "device 0 is an Ascend910_9382"),
    ],
)
def test_npu_asked_for_by_name_never_falls_back(machine, arguments, scene, message):
    done = machine.ablate("doctor", "--target", "npu", *arguments, **scene)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr and "Traceback" not in done.stderr


def test_torch_npu_without_cann_breaks_only_the_npu_target(tmp_path):
    broken, scene = Machine(tmp_path), {"missing_library": "libhccl.so"}
    record = tmp_path / "site" / "torch_npu-2.7.1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: torch_npu\nVersion: 2.7.1\n")
    (record / "entry_points.txt").write_text("[torch.backends]\ntorch_npu = torch_npu:_autoload\n")
    assert "libhccl.so" in broken.python("-c", "import torch", **scene).stderr

    assert "set_env.sh" in broken.ablate("run", **scene).stderr
    model = broken.ablate("doctor", "--target", "ascend-model", *TINY, **scene)
    assert model.returncode == 0 and model.stdout.count("µs estimated") == 2
    (tmp_path / "times.csv").write_text("fuse,time_us\n0,20\n1,10\n")
    report = json.loads(broken.ablate("report", "times.csv", "--json", **scene).stdout)
    assert report["results"][0]["speedup"] == pytest.approx(2)
