"""The contest on the CPU: real checks, real peers where they run here, and a clock that is told its times."""

import csv
import dataclasses
import json
import sys
import types
import zipfile

import pytest
import torch
from typer.testing import CliRunner

from study.cli import app
from study.peers.contest import hold
from study.peers.on_gpu import GpuTrack
from study.peers.sources import find_sources
from study.targets.operations import Ends
from study.targets.protocol import CellFailure, Setup, Timing
from tests.study.targets.cuda.kernels import needs_gpu
from variants import causal_conv1d_update_reference
from variants.conv1d.peers import CONTESTS
from variants.conv1d.workloads import Workload
from variants.errors import InputError

CONTEST = CONTESTS["cuda"]
SMALL = Workload(batch=3, dim=32)
PEERS = {peer.name: peer for peer in CONTEST.peers}
EAGER = PEERS["torch eager"]
# vLLM's imports and arguments, around the reference.
LIKE_VLLM = """
from vllm.platforms import current_platform
from vllm.triton_utils import tl, triton
from vllm.v1.attention.backends.utils import NULL_BLOCK_ID, PAD_SLOT_ID
from variants import causal_conv1d_update_reference as reference

def causal_conv1d_update(*shared, conv_state_indices, null_block_id=NULL_BLOCK_ID, out=None):
    slots = conv_state_indices.masked_fill(conv_state_indices == null_block_id, -1)
    return out.copy_(reference(*shared, conv_state_indices=slots) * {error})
"""


class Clock:
    """The copy takes 2 µs, and anything else 3 µs, but 30 µs the first time."""

    setup = Setup("cuda", "measured", "cuda", "Stand-in", 1, "cold", "told", timing="in-context")
    device = torch.device("cpu")

    def __init__(self, warnings=()):
        self.calls, self.ends, self.warnings = [], set(), warnings

    def time_call(self, call, tensors, ends):
        self.ends.add(ends)
        us = 2.0 if "source" in tensors else 3.0 if call in self.calls else 30.0
        self.calls.append(call)
        return Timing((us, us, 100 * us), warnings=self.warnings)


def rows_of(*peers, workload=SMALL, clock=None, sources=(), scratch=None, blocks=1):
    contest = dataclasses.replace(CONTEST, peers=peers)
    found = find_sources(peers, sources, scratch)
    record = hold(
        contest, {"small": workload}, GpuTrack(clock or Clock()), found, blocks, 0, lambda line: None
    )
    return {row.name: row for row in record.rows if row.layout == "token-major"}, record


def spoilt(spoil):
    def load(workload):
        def call(tensors):
            written = EAGER.load(workload)[0](tensors)
            spoil(written)
            return written

        return [call]

    return dataclasses.replace(EAGER, name="spoilt", load=load)


def test_times_are_medians_over_blocks_with_ratios_in_both_layouts():
    rows, record = rows_of(EAGER, blocks=3)
    eager = rows["torch eager"]
    assert (eager.time_us, eager.low_us, eager.high_us, eager.over_copy) == (3, 3, 30, 1.5)
    assert rows["copy"].over_ours == pytest.approx(2 / 3, abs=1e-4)
    assert eager.version.startswith(torch.__version__.split("+")[0])
    assert {row.layout for row in record.rows} == {"channel-major", "token-major"}


def test_each_layout_reaches_the_peers():
    strides = []

    def adapt(workload, tensors):
        strides.append((tensors["x"].stride(), tensors["state"].stride()))
        return tensors

    rows_of(dataclasses.replace(EAGER, adapt=adapt), workload=dataclasses.replace(SMALL, seqlen=2))
    assert strides == [((64, 2, 1), (96, 3, 1)), ((64, 1, 32), (96, 1, 32))]


def test_the_neighbours_of_a_floor_touch_only_as_many_bytes_as_x_has():
    rows_of(EAGER, clock=(clock := Clock()))
    assert {Ends("x", "out"), Ends("source", "target", 3 * 32 * 2)} <= clock.ends


def test_of_several_configurations_the_fastest_is_checked_and_raced():
    wrong, right = spoilt(lambda written: written["out"].add_(1)).load(SMALL) + EAGER.load(SMALL)

    class Telling(Clock):
        def time_call(self, call, tensors, ends):
            return Timing((4.0 if call is right else 9.0,))

    rows, _ = rows_of(
        dataclasses.replace(EAGER, load=lambda workload: [wrong, right, wrong]), clock=Telling()
    )
    assert (rows["torch eager"].status, rows["torch eager"].time_us) == ("ok", 4)


@pytest.mark.parametrize("buffer", ["out", "state"])
def test_a_wrong_peer_is_named_and_never_timed(buffer):
    rows, record = rows_of(EAGER, spoilt(lambda written: written[buffer][-1, -1].add_(1)))
    assert (rows["spoilt"].status, rows["spoilt"].time_us) == ("wrong", None)
    assert rows["spoilt"].reason.startswith(buffer)
    assert rows["torch eager"].status == "ok" and not record.sound


def test_a_peer_that_fails_in_a_later_block_keeps_no_time():
    class Failing(Clock):
        def time_call(self, call, tensors, ends):
            if "x" in tensors and call in self.calls:
                raise CellFailure("out of memory")
            return super().time_call(call, tensors, ends)

    rows, _ = rows_of(EAGER, clock=Failing(), blocks=2)
    assert (rows["torch eager"].status, rows["torch eager"].time_us) == ("failed", None)
    assert (rows["copy"].time_us, rows["copy"].over_ours) == (2, None)


def test_missing_and_unsupported_peers_are_listed_and_are_no_fault(monkeypatch):
    monkeypatch.setitem(sys.modules, "causal_conv1d", None)
    rows, record = rows_of(EAGER, PEERS["causal-conv1d"], workload=dataclasses.replace(SMALL, padded=1))
    assert (rows["torch eager"].status, rows["causal-conv1d"].status) == ("unsupported", "missing")
    assert record.sound


@pytest.mark.parametrize("fields", [{"seqlen": 5}, {"state_len": 6, "bias": True}, {"indices": "none"}])
def test_plain_torch_serves_the_contract(fields):
    rows, _ = rows_of(EAGER, workload=dataclasses.replace(SMALL, **fields))
    assert rows["torch eager"].status == "ok"


def test_without_indices_causal_conv1d_gets_one_slot_for_each_row(monkeypatch):
    def update(x, state, *others):
        assert len(state) == len(x)
        return causal_conv1d_update_reference(x, state, *others)

    monkeypatch.setitem(sys.modules, "causal_conv1d", types.SimpleNamespace(causal_conv1d_update=update))
    rows, _ = rows_of(PEERS["causal-conv1d"], workload=dataclasses.replace(SMALL, indices="none"))
    assert rows["causal-conv1d"].status == "ok"


def test_fla_is_checked_through_its_own_cache(monkeypatch):
    def update(x, cache, residual=None, weight=None, bias=None, activation=None):
        assert cache.shape == (*x.shape, 4) and cache.is_contiguous()
        tried.add(tuple(config.kwargs["BD"] for config in tuner.configs))
        return causal_conv1d_update_reference(x, cache, weight, bias, activation), cache

    configs = [types.SimpleNamespace(kwargs={"BD": channels}, num_warps=4) for channels in (8, 128, 256)]
    tuner, tried = types.SimpleNamespace(configs=configs), set()
    kernel = types.SimpleNamespace(fn=tuner)
    fla = types.SimpleNamespace(causal_conv1d_update=update, causal_conv1d_update_kernel=kernel)
    monkeypatch.setitem(sys.modules, "fla.modules.causal_conv1d.ops", fla)
    rows, _ = rows_of(PEERS["fla-core"])
    assert rows["fla-core"].status == "ok"
    assert tried == {(128,)} and tuner.configs == configs


@pytest.mark.parametrize("form", ["file", "wheel", "installed"])
def test_vllm_runs_from_its_one_file_without_importing_the_package(tmp_path, monkeypatch, form):
    vllm = PEERS["vllm"]
    files = {
        vllm.file: LIKE_VLLM.format(error=1.004),
        "vllm/__init__.py": "raise SystemExit",
        "vllm-0.35.0.dist-info/METADATA": "Name: vllm\nVersion: 0.35.0\n",
    }
    with zipfile.ZipFile(tmp_path / "renamed.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
        wheel.extractall(tmp_path / "site")
    if form == "installed":
        monkeypatch.syspath_prepend(tmp_path / "site")
    given = {"file": [tmp_path / "site" / vllm.file], "wheel": [tmp_path / "renamed.whl"], "installed": []}
    rows, _ = rows_of(vllm, sources=[f"vllm={path}" for path in given[form]], scratch=tmp_path / "scratch")
    assert rows["vllm"].status == "ok"
    assert rows["vllm"].version.startswith("file " if form == "file" else "0.35.0")
    assert not any(name.startswith("vllm") for name in sys.modules)


def test_vllms_looser_check_still_catches_a_small_fault(tmp_path):
    (tmp_path / "kernel.py").write_text(LIKE_VLLM.format(error=1.05))
    rows, _ = rows_of(PEERS["vllm"], sources=[f"vllm={tmp_path / 'kernel.py'}"])
    assert rows["vllm"].status == "wrong"


def test_a_peer_without_its_file_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr("study.peers.sources.installed_version", lambda package, absent: absent)
    rows, record = rows_of(PEERS["vllm"])
    assert rows["vllm"].status == "missing" and "--source vllm=WHEEL" in rows["vllm"].reason and record.sound


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--source", "kernel.py"], "should be vllm=PATH"),
        (["--source", "vllm-ascend=kernel.py"], "should be vllm=PATH"),
        (["--source", "vllm=absent.py"], "No such file"),
        (["--source", "vllm=."], "not a Python file"),
        (["--source", "vllm=text.whl"], "not a zip file"),
        (["--source", "vllm=other.whl"], "no item named"),
        (["--skip", "ours"], "should be one of"),
        (["--compiler", "released"], "--compiler does not apply to cuda"),
        (["--target", "ascend-model", "--timing", "in-context"], "--timing does not apply"),
        (["--target", "ascend-model", "--blocks", "3"], "--blocks does not apply"),
        (["--workload", "batch=1000000,dim=1000000"], "the limit is"),
    ],
)
def test_a_bad_choice_is_refused_before_a_target_is_opened(tmp_path, monkeypatch, flags, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.whl").write_text("text")
    zipfile.ZipFile(tmp_path / "other.whl", "w").close()
    refusal = CliRunner().invoke(app, ["peers", *flags]).exception
    assert isinstance(refusal, InputError) and words in str(refusal)


def test_the_copy_moves_16_bytes_per_element_of_the_notes_workload():
    assert CONTEST.moved_bytes(Workload()) == 16 * 32 * 2048


def test_the_command_prints_saves_and_never_overwrites(monkeypatch, tmp_path):
    monkeypatch.setattr("study.targets.cuda.gpu.open_target", lambda request: Clock(("[red]busy",)))
    peers = [dataclasses.replace(EAGER, name="=1+1"), spoilt(lambda written: written["out"].add_(1))]
    monkeypatch.setitem(CONTESTS, "cuda", dataclasses.replace(CONTEST, peers=peers))
    command = [
        "peers",
        "--workload",
        "batch=2,dim=16",
        "--blocks",
        "3",
        "--skip",
        "spoilt",
        "--out",
        str(tmp_path),
    ]
    result = CliRunner().invoke(app, command)
    assert result.exit_code == 0
    assert "3.00*" in result.stdout and "[red]busy" in result.stdout and "\x1b" not in result.stdout

    saved = json.loads((tmp_path / "peers.json").read_text(encoding="utf-8"))
    assert (saved["kind"], saved["method"], saved["rows"][0]["warnings"]) == (
        "measured",
        "told",
        ["[red]busy"],
    )
    first = next(csv.DictReader((tmp_path / "peers.csv").read_text(encoding="utf-8").splitlines()))
    assert (first["workload"], first["time_us"], first["cache"]) == ("batch=2,dim=16", "3", "cold")
    assert (first["name"], first["timing"], saved["timing"]) == ("'=1+1", "in-context", "in-context")
    assert isinstance(CliRunner().invoke(app, command).exception, InputError)


@needs_gpu
def test_ours_and_the_floors_pass_on_a_gpu():
    from study.targets.cuda.gpu import open_target
    from study.targets.protocol import Request

    rows, record = rows_of(PEERS["ours"], workload=Workload(dim=2064), clock=open_target(Request()))
    assert record.sound
    assert rows["empty kernel"].time_us < rows["ours"].time_us
