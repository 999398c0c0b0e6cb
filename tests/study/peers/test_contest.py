"""The contest on the CPU: real checks, real peers where they run here, and a clock that is told its times."""

import csv
import dataclasses
import json
import sys
import types

import pytest
import torch
from typer.testing import CliRunner

from study.cli import app
from study.peers.contest import hold
from study.targets.protocol import CellFailure, Setup, Timing
from tests.study.targets.cuda.kernels import needs_gpu
from variants import causal_conv1d_update_reference
from variants.conv1d.peers import CONTEST
from variants.conv1d.workloads import Workload
from variants.errors import InputError

SMALL = Workload(batch=3, dim=32)
PEERS = {peer.name: peer for peer in CONTEST.peers}
EAGER = PEERS["torch eager"]


class Clock:
    """The copy takes 2 µs, and anything else 3 µs, but 30 µs the first time."""

    setup = Setup("cuda", "measured", "cuda", "Stand-in", 1, "cold", "told")
    device = torch.device("cpu")

    def __init__(self, warnings=()):
        self.calls, self.warnings = [], warnings

    def time_call(self, call, tensors):
        us = 2.0 if "source" in tensors else 3.0 if call in self.calls else 30.0
        self.calls.append(call)
        return Timing((us, us, 100 * us), warnings=self.warnings)


def rows_of(*peers, workload=SMALL, clock=None):
    contest = dataclasses.replace(CONTEST, peers=peers)
    record = hold(contest, {"small": workload}, clock or Clock(), 3, 0, lambda line: None)
    return {row.name: row for row in record.rows if row.layout == "token-major"}, record


def spoilt(spoil):
    def load(workload):
        def call(tensors):
            written = EAGER.load(workload)(tensors)
            spoil(written)
            return written

        return call

    return dataclasses.replace(EAGER, name="spoilt", load=load)


def test_times_are_medians_over_blocks_with_ratios_in_both_layouts():
    rows, record = rows_of(EAGER)
    eager = rows["torch eager"]
    assert (eager.time_us, eager.low_us, eager.high_us, eager.over_copy) == (3, 3, 30, 1.5)
    assert rows["copy"].over_ours == pytest.approx(2 / 3, abs=1e-4)
    assert eager.version.startswith(torch.__version__.split("+")[0])
    assert {row.layout for row in record.rows} == {"channel-major", "token-major"}


def test_each_layout_reaches_the_peers():
    strides = []
    rows_of(spoilt(lambda written: strides.append(written["state"].stride())))
    assert strides == [(96, 3, 1), (96, 1, 32)]


@pytest.mark.parametrize("buffer", ["out", "state"])
def test_a_wrong_peer_is_named_and_never_timed(buffer):
    rows, record = rows_of(EAGER, spoilt(lambda written: written[buffer][-1, -1].add_(1)))
    assert (rows["spoilt"].status, rows["spoilt"].time_us) == ("wrong", None)
    assert rows["spoilt"].reason.startswith(buffer)
    assert rows["torch eager"].status == "ok" and not record.sound


def test_a_peer_that_fails_in_a_later_block_keeps_no_time():
    class Failing(Clock):
        def time_call(self, call, tensors):
            if "x" in tensors and call in self.calls:
                raise CellFailure("out of memory")
            return super().time_call(call, tensors)

    rows, _ = rows_of(EAGER, clock=Failing())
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


def test_fla_is_checked_through_its_own_cache(monkeypatch):
    def update(x, cache, residual=None, weight=None, bias=None, activation=None):
        assert cache.shape == (*x.shape, 4) and cache.is_contiguous()
        return causal_conv1d_update_reference(x, cache, weight, bias, activation), cache

    monkeypatch.setitem(
        sys.modules, "fla.modules.causal_conv1d", types.SimpleNamespace(causal_conv1d_update=update)
    )
    rows, _ = rows_of(PEERS["fla-core"])
    assert rows["fla-core"].status == "ok"


def test_the_copy_moves_16_bytes_per_element_of_the_notes_workload():
    assert CONTEST.moved_bytes(Workload()) == 16 * 32 * 2048


def test_the_command_prints_saves_and_never_overwrites(monkeypatch, tmp_path):
    monkeypatch.setattr("study.targets.cuda.gpu.open_target", lambda request: Clock(("[red]busy",)))
    monkeypatch.setattr("variants.conv1d.peers.CONTEST", dataclasses.replace(CONTEST, peers=[EAGER]))
    command = ["peers", "--workload", "batch=2,dim=16", "--out", str(tmp_path)]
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
    assert (first["workload"], first["time_us"], first["cache"]) == ("batch=2,dim=16", "3.0", "cold")
    assert isinstance(CliRunner().invoke(app, command).exception, InputError)


def test_an_impossible_workload_is_refused_before_memory_is_taken():
    result = CliRunner().invoke(app, ["peers", "--workload", "batch=1000000,dim=1000000"])
    assert "the limit is" in str(result.exception)


@needs_gpu
def test_ours_and_the_floors_pass_on_a_gpu():
    from study.targets.cuda.gpu import open_target
    from study.targets.protocol import Request

    rows, record = rows_of(PEERS["ours"], workload=Workload(dim=2064), clock=open_target(Request()))
    assert record.sound
    assert rows["empty kernel"].time_us < rows["ours"].time_us
