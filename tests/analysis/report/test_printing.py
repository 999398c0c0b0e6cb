from types import SimpleNamespace

import pytest

from analysis.report.printing import table_text
from analysis.report.setting import describe_compiler, describe_setting


def test_words_stand_left_and_numbers_right_whatever_their_width():
    rows = [["拼接", "[red]x", "5"], ["fuse", "ok", "1,200"], ["split", "wrong"]]
    assert table_text(["cell", "status", "µs"], rows, words=[1]).splitlines() == [
        "cell   status     µs",
        "拼接   [red]x      5",
        "fuse   ok      1,200",
        "split  wrong",
    ]


def test_a_setting_names_the_timing_method():
    card = {"kind": "measured", "target": "cuda", "device": "GPU {0}", "compiler": "", "cache": "cold"}
    assert (
        describe_setting(SimpleNamespace(**card, timing="profiler"))
        == "Measured on GPU {0} (cuda), cold cache, device times summed from the profiler"
    )
    assert describe_setting(SimpleNamespace(**card, timing="back-to-back")).endswith("timed back to back")


@pytest.mark.parametrize(
    ("compiler", "reconstructed", "words"),
    [
        ("released", False, "compiler 1.1.0 (2026-04-30)"),
        ("then-one-edit", True, "then-one-edit compiler (reconstructed)"),
    ],
)
def test_a_compiler_goes_by_version_and_date_unless_it_is_reconstructed(compiler, reconstructed, words):
    versions = {"bishengir-compile": "1.1.0 (/usr1/bishengir 428ab8fdab46 2026-04-30)"}
    timed = SimpleNamespace(compiler=compiler, reconstructed=reconstructed, versions=versions)
    assert describe_compiler(timed) == words
