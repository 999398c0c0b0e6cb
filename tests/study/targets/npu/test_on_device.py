"""For a card's owner: what the stand-in cannot show. Each test takes the target in a process of its own."""

import dataclasses
import importlib.util
import math
import os
import statistics
import subprocess
import sys

import pytest

from study.process.watched import WatchedTarget
from study.subjects.fitting import first_fit
from study.targets.detect import choose_target
from study.targets.protocol import DoesNotFit, Request
from tests.study.targets.ascend_model.plans import STORE, plan_of
from tests.study.targets.npu.test_commands import VIEWS

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("torch_npu") is None, reason="needs an Ascend card: torch_npu is not installed"
)
TILE = 8192


@pytest.fixture(scope="module")
def open_card(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TRITON_INTERPRET", raising=False)
        name, why = choose_target()
        if name != "npu":
            pytest.skip(f"needs an Ascend card: {why}")
        device = int(os.environ.get("ABLATE_TEST_DEVICE", "0"))
        raw = str(tmp_path_factory.mktemp("raw"))
        yield lambda cache: WatchedTarget("npu", Request(device=device, cache=cache, raw_folder=raw))


@pytest.fixture(scope="module")
def card(open_card):
    with open_card("warm") as target:
        yield target


def copy_of(programs, *lines):
    import torch

    plan = plan_of(*lines, STORE, n=programs * TILE, tile=TILE)
    return plan, {"src": torch.arange(programs * TILE).float(), "dst": torch.zeros(programs * TILE)}


def median_us(target, programs):
    return statistics.median(target.time(*copy_of(programs)).samples_us)


def test_the_card_describes_itself(card):
    assert card.setup.device.startswith("Ascend") and card.setup.cores >= 8
    assert card.setup.versions["cann"] != "unknown"


def test_the_gate_passes_a_copy_and_catches_a_stray_write(card):
    from study.gate.family import Expected
    from study.targets.protocol import WrongResult

    plan, inputs = copy_of(4)
    expected = Expected({"dst": inputs["src"]}, ("dst",), 0)
    card.gate(plan, inputs, expected)
    with pytest.raises(WrongResult, match="outside the buffer"):
        card.gate(copy_of(4, "tl.store(dst_ptr + n, 7.0)")[0], inputs, expected)


def test_too_wide_a_tile_moves_on_to_the_next(card):
    wide, narrow = (plan_of(STORE, n=65536, tile=tile) for tile in (65536, TILE))
    assert first_fit(card, [wide, narrow])[0] == narrow
    with pytest.raises(DoesNotFit):
        first_fit(card, [wide])


def test_the_block_count_agrees_with_what_the_compiler_declares(card):
    plan, inputs = copy_of(4 * card.setup.cores)
    timing = card.time(plan, inputs)
    facts = {fact.name: fact.value for fact in timing.facts}
    mapped = "block-mapping" in card.setup.forced
    assert facts["launched_blocks"] == (card.setup.cores if mapped else math.prod(plan.launch_grid))
    assert facts["pipe.load"] > 0 and facts["pipe.store"] > 0


def test_an_idle_card_draws_no_warning(card):
    assert card.time(*copy_of(card.setup.cores)).warnings == ()


def test_a_name_that_the_runtime_cuts_is_still_found(card):
    plan, inputs = copy_of(1)
    name = "copy_" + "long_" * 12 + "name"
    renamed = dataclasses.replace(plan, kernel=name, source=plan.source.replace("copy", name))
    assert min(card.time(renamed, inputs).samples_us) > 0


def test_times_are_the_devices_and_in_microseconds(card):
    """Moving 256 MiB takes 30 µs at 9 TB/s and 3 ms at 0.09 TB/s; the host needs over 10 µs to launch."""
    assert median_us(card, 1) < 10
    assert 30 < median_us(card, 4096) < 3000


def test_cold_is_slower_than_warm(card, open_card):
    warm_us = median_us(card, 1024)
    with open_card("cold") as cold:
        assert median_us(cold, 1024) > 1.1 * warm_us


def test_a_launcher_with_offset_views_passes_the_gate(open_card, tmp_path):
    (tmp_path / "views.py").write_text(VIEWS)
    device = os.environ.get("ABLATE_TEST_DEVICE", "0")
    arguments = (
        "views.py:bench",
        "--reference",
        "views.py:reference",
        "--off",
        "short",
        "--vary",
        "TILE=64,128",
    )
    command = [sys.executable, "-m", "study", "doctor", *arguments, "--target", "npu", "--device", device]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.count("passed the gate") == 2, done.stdout + done.stderr
