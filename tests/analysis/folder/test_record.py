"""What a run knows of each cell reaches `Results`, from its folder and from a block's JSON alone."""

import dataclasses
import subprocess
import sys

import pytest

from analysis.folder import files
from analysis.folder.manifest import Manifest, Settings
from analysis.folder.read import read_results, read_run
from analysis.folder.recorder import Recorder
from analysis.folder.schema import CELL, CONTROL, Outcome, PlansFile, Prepared
from analysis.folder.target import Setup
from analysis.folder.upgrade import read_manifest
from analysis.readers import read_timings
from analysis.results import Caution, KernelTime, ToggleInfo
from study.run.schedule import Turn, run_block
from tests.study.run.driving import ROOT

SETUP = Setup("cuda", "measured", "cuda", "a card", 132, "cold", "By a fake.", timing="profiler")
SETTINGS = Settings(blocks=3, timing="profiler", tune=("B=1,2",), stub=("a",), since="HEAD", change=("x=1",))
FUSE = ToggleInfo("fuse", diff="-a\r\n+融\n")
SOURCES = {"kernels/add.py": b"add", "kernels/norm.cu": b"norm"}
PREPARED = (
    Prepared((), CELL, sources={name: files.digest(data) for name, data in SOURCES.items()}),
    Prepared(("fuse",), CELL, tuned={"B": 2}, cautions=("Untimed work.",)),
)


def block(number):
    add = (KernelTime("add", 2, number**2), KernelTime("norm", 1, 5.0, rough=True))
    return [
        Outcome((), CELL, samples_us=(9.0,), kernels=add if number < 3 else (), cautions=("Waits.",)),
        Outcome((), CONTROL, samples_us=(9.0,), kernels=(KernelTime("add", 2, 99.0),)),
        Outcome(("fuse",), CELL, samples_us=(4.0,), cautions=("Waits.",), unsure=True, tuned={"B": 2}),
    ]


@pytest.fixture(scope="module")
def recorder(tmp_path_factory):
    about = {"started": "", "command": "", "family": "f", "versions": {}, "held_on": ()}
    manifest = Manifest(setup=SETUP, settings=SETTINGS, toggles=(FUSE,), workloads={"w": ""}, **about)
    recorder = Recorder(tmp_path_factory.mktemp("run"), manifest)
    [record] = recorder.records
    record.prepared["w"] = PREPARED
    for name, data in {**SOURCES, files.plans_file("w"): files.encode(PlansFile(PREPARED))}.items():
        recorder.write(name, data)
    for number in (1, 2, 3):
        turns = [Turn(each.on, each.role, lambda each=each: each) for each in block(number)]
        timed = run_block(turns, SETUP, "w", (FUSE,), number)
        record.blocks["w"][number] = timed.outcomes
        record.part = dataclasses.replace(record.part, cautions=record.cautions(()))
        recorder.write(files.block_file("w", number), timed.json(manifest.background(record.part)))
    recorder.checkpoint()
    recorder.update(finished=True)
    return recorder


def test_the_run_and_a_later_reader_find_the_same(recorder):
    own = read_results(recorder.folder, recorder.manifest, recorder.records)
    for [results] in (own, read_run(recorder.folder)):
        assert (results.warnings, results.toggles, results.timing) == ((), (FUSE,), "profiler")
        assert results.kernels == {
            ("w", "baseline"): (KernelTime("add", 2, 2.5), KernelTime("norm", 1, 5.0, rough=True))
        }
        assert results.tuned == {("w", "fuse"): {"B": 2}}
        assert results.cautions == (Caution("w", "Untimed work."), Caution("w", "Waits.", ("fuse",)))
        assert results.sources == {("w", "baseline"): "add\n\nnorm"}
    assert read_manifest(recorder.folder).settings == SETTINGS


def test_a_blocks_json_stands_alone(recorder):
    results = read_timings(recorder.folder / files.block_file("w", 2))
    assert results.kernels["w", "baseline"][0] == KernelTime("add", 2, 4.0)
    assert (results.tuned, results.toggles) == ({("w", "fuse"): {"B": 2}}, (FUSE,))
    assert Caution("w", "Waits.", ("fuse",)) in results.cautions


def test_a_targets_process_pays_for_no_pandas():
    code = "import sys, analysis.folder.target; assert 'pandas' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
