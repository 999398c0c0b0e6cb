"""The contest on the CPU: real checks, real peers where they run here, and a clock that is told its times."""

import csv
import dataclasses
import json
import sys
import types
import zipfile

import pytest

from study.peers.implementations import Implementations
from study.peers.sources import find_sources
from study.targets.known import TARGETS
from study.targets.operations import NeighbourTensors
from study.targets.protocol import Timing, WrongResult
from tests.study.peers import fakes
from tests.study.peers.fakes import EAGER, Clock, spoilt
from tests.study.run.driving import ablate
from tests.study.targets.cuda.kernels import needs_gpu
from variants import causal_conv1d_update_reference
from variants.conv1d.peers import CONTESTS
from variants.conv1d.workloads import Workload
from variants.peers.floors import floors

CONTEST = CONTESTS["cuda"]
SMALL = Workload(batch=3, dim=32)
PEERS = {peer.name: peer for peer in CONTEST.peers}
PEERS |= {peer.name: peer for peer in floors(CONTEST, "cuda")}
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


def resident(peer, workload=SMALL, clock=None, sources=(), scratch=None):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(fakes.CONTESTS, "cuda", dataclasses.replace(CONTEST, peers=[peer]))
        found = find_sources([peer], sources, scratch)
        return Implementations(clock or Clock(), fakes.__name__, {"small": workload}, found, 0)


def gated(peer, layout="token-major", **more):
    return resident(peer, **more).gate(("small", layout, peer.name))


def time_us(peer, **more):
    return resident(peer, **more).time(("small", "token-major", peer.name), 0).samples_us[0]


@pytest.fixture
def race():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(TARGETS, "cuda", dataclasses.replace(TARGETS["cuda"], module=fakes.__name__))
        patch.setattr("study.peers.subject.built_in_contests", lambda: fakes.__name__)

        def race(*names, flags):
            skipped = [f"--skip={peer.name}" for peer in fakes.PEERS[1:] if peer.name not in names]
            return ablate("peers", "--workload", "batch=2,dim=16", *skipped, *flags)

        yield race


@pytest.mark.slow
def test_the_command_prints_saves_and_never_overwrites(race, tmp_path):
    ended = race("unsteady", "absent", flags=["--blocks", 3, "--out", tmp_path])
    assert ended.code == 0, ended.err
    assert "3.00*" in ended.out and "[red]busy" in ended.out and "\x1b" not in ended.out
    text = (tmp_path / "peers.json").read_text(encoding="utf-8")
    saved = json.loads(text)
    assert (saved["kind"], saved["method"], saved["timing"]) == ("measured", "told", "in-context")
    assert {row["layout"] for row in saved["rows"]} == {"channel-major", "token-major"}
    ours, unsteady, absent, copy, *_ = saved["rows"]
    assert (ours["warnings"], absent["status"]) == (["[red]busy"], "missing")
    assert ours["version"].startswith(fakes.torch.__version__.split("+")[0])
    assert [unsteady[key] for key in ("time_us", "low_us", "high_us", "over_copy")] == [6, 6, 30, 3]
    assert [unsteady[f"over_ours{end}"] for end in ("", "_low", "_high")] == [2, 2, 10]
    assert copy["over_ours"] == pytest.approx(2 / 3, abs=1e-4)
    first = next(csv.DictReader((tmp_path / "peers.csv").read_text(encoding="utf-8").splitlines()))
    assert (first["workload"], first["time_us"], first["cache"]) == ("batch=2,dim=16", "3", "cold")
    assert (first["name"], first["timing"]) == ("'=1+1", "in-context")
    assert "never overwritten" in race(flags=["--out", tmp_path]).err


@pytest.mark.slow
def test_a_peer_that_hangs_crashes_is_wrong_or_fails_later_costs_only_itself(race, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ended = race("hangs", "crashes", "spoilt", "tires", flags=["--blocks", 2, "--timeout", 5, "--json"])
    rows = {row["name"]: row for row in json.loads(ended.out)["rows"] if row["layout"] == "channel-major"}
    assert (ended.code, rows["=1+1"]["time_us"], rows["copy"]["time_us"]) == (1, 3, 2)
    for name, status, words in [
        ("hangs", "failed", "no answer within 5 s"),
        ("crashes", "failed", "Segmentation fault"),
        ("spoilt", "wrong", "out: "),
        ("tires", "failed", "out of memory"),
    ]:
        assert (rows[name]["status"], rows[name]["time_us"], rows[name]["over_ours"]) == (status, None, None)
        assert words in rows[name]["reason"]


def test_each_layout_reaches_the_peers():
    strides = []

    def adapt(workload, tensors):
        strides.append((tensors["x"].stride(), tensors["state"].stride()))
        return tensors

    for layout in CONTEST.layouts:
        gated(dataclasses.replace(EAGER, adapt=adapt), layout, workload=dataclasses.replace(SMALL, seqlen=2))
    assert strides == [((64, 2, 1), (96, 3, 1)), ((64, 1, 32), (96, 1, 32))]


def test_the_neighbours_of_a_floor_touch_only_as_many_bytes_as_x_has():
    clock = Clock()
    assert [time_us(peer, clock=clock) for peer in (EAGER, PEERS["copy"])] == [3, 2]
    assert clock.ends == {NeighbourTensors("x", "out"), NeighbourTensors("source", "target", 3 * 32 * 2)}


def test_of_several_configurations_the_fastest_is_checked_and_raced():
    wrong, right = spoilt("out").load(SMALL) + EAGER.load(SMALL)

    class Telling(Clock):
        def time_call(self, call, tensors, ends):
            return Timing((4.0 if call is right else 9.0,))

    verdict = gated(dataclasses.replace(EAGER, load=lambda _: [wrong, right, wrong]), clock=Telling())
    assert (verdict.status, verdict.tuned) == ("ok", {"config": 1})


@pytest.mark.parametrize("buffer", ["out", "state", "weight"])
def test_a_wrong_result_or_a_changed_input_is_named(buffer):
    with pytest.raises(WrongResult, match=f"^{buffer}"):
        gated(spoilt(buffer))


def test_missing_and_unsupported_peers_are_told_apart(monkeypatch):
    monkeypatch.setitem(sys.modules, "causal_conv1d", None)
    assert gated(PEERS["causal-conv1d"]).status == "missing"
    assert gated(EAGER, workload=dataclasses.replace(SMALL, padded=1)).status == "unsupported"


@pytest.mark.parametrize("fields", [{"seqlen": 5}, {"state_len": 6, "bias": True}, {"indices": "none"}])
def test_plain_torch_serves_the_contract(fields):
    assert gated(EAGER, workload=dataclasses.replace(SMALL, **fields)).status == "ok"


def test_without_indices_causal_conv1d_gets_one_slot_for_each_row(monkeypatch):
    def update(x, state, *others):
        assert len(state) == len(x)
        return causal_conv1d_update_reference(x, state, *others)

    monkeypatch.setitem(sys.modules, "causal_conv1d", types.SimpleNamespace(causal_conv1d_update=update))
    assert gated(PEERS["causal-conv1d"], workload=dataclasses.replace(SMALL, indices="none")).status == "ok"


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
    assert gated(PEERS["fla-core"]).status == "ok"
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
    sources = [f"vllm={path}" for path in given[form]]
    assert gated(vllm, sources=sources, scratch=tmp_path / "scratch").status == "ok"
    version = find_sources([vllm], sources, tmp_path / "scratch")["vllm"].version
    assert version.startswith("file " if form == "file" else "0.35.0")
    assert not any(name.startswith("vllm") for name in sys.modules)


def test_vllms_looser_check_still_catches_a_small_fault(tmp_path):
    (tmp_path / "kernel.py").write_text(LIKE_VLLM.format(error=1.05))
    with pytest.raises(WrongResult):
        gated(PEERS["vllm"], sources=[f"vllm={tmp_path / 'kernel.py'}"])


def test_a_peer_without_its_file_says_how_to_get_it():
    verdict = gated(dataclasses.replace(PEERS["vllm"], package="torch"))
    assert verdict.status == "missing" and "--source vllm=WHEEL" in verdict.reason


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
    ended = ablate("peers", *flags)
    assert ended.code == 2 and words in ended.err


def test_the_copy_moves_16_bytes_per_element_of_the_notes_workload():
    assert CONTEST.moved_bytes(Workload()) == 16 * 32 * 2048


@pytest.mark.slow
@needs_gpu
def test_ours_and_the_floors_pass_on_a_gpu():
    from study.targets.cuda.gpu import open_target
    from study.targets.protocol import Request

    on_gpu = {"workload": Workload(dim=2064), "clock": open_target(Request())}
    for name in ("ours", "copy", "copy, overlapped", "empty kernel"):
        assert gated(PEERS[name], **on_gpu).status in ("ok", "unsupported" if "," in name else "ok")
    assert time_us(PEERS["empty kernel"], **on_gpu) < time_us(PEERS["ours"], **on_gpu)
