import os

import pytest

from study.targets.npu.card import CardWatch
from tests.study.targets.npu.machine import STAND_IN


@pytest.fixture
def troubled_second_chip(monkeypatch):
    monkeypatch.setenv("PATH", f"{STAND_IN / 'bin'}{os.pathsep}{os.defpath}")
    monkeypatch.setenv("STAND_IN_NEIGHBOUR", "1")
    monkeypatch.setenv("STAND_IN_MHZ", "1200")
    monkeypatch.delenv("ASCEND_RT_VISIBLE_DEVICES", raising=False)


def test_only_the_chosen_chip_is_judged(troubled_second_chip):
    neighbour, clock = CardWatch(1).warnings()
    assert neighbour.startswith("Another process") and "1200 MHz of its rated 1800" in clock
    assert CardWatch(0).warnings() == []


def test_visible_devices_renumber_the_chips(troubled_second_chip, monkeypatch):
    expected = CardWatch(1).warnings()
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "1")
    assert CardWatch(0).warnings() == expected


def test_what_cannot_be_checked_is_said(troubled_second_chip, monkeypatch, tmp_path):
    assert ["does not list device 7" in text for text in CardWatch(7).warnings()] == [True, True]
    monkeypatch.setenv("PATH", str(tmp_path))
    assert ["npu-smi is not on PATH" in text for text in CardWatch(0).warnings()] == [True, True]
