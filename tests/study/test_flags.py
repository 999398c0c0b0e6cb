"""Each flag is declared once, and reaches the run folder and the command that repeats a run."""

import dataclasses
import shlex

import pytest

from analysis.folder.manifest import Settings
from study.flags import FLAGS, STUDY_FLAGS
from study.run.design import completed
from study.run.flags import command
from study.subjects.protocol import UserFiles
from tests.study.run.driving import ablate
from variants.errors import InputError

NOT_KEPT_AS_SETTINGS = {"family", "toggle_file", "reference", "check", "test", "timeout"}


def test_every_flag_that_bears_on_the_times_is_a_setting():
    assert FLAGS.keys() - NOT_KEPT_AS_SETTINGS == {field.name for field in dataclasses.fields(Settings)} - {
        "tiles"
    }


def test_a_runs_command_repeats_a_flag_or_joins_its_values():
    settings = Settings(toggles=("a", "b"), tiles=(1, 2), step=("x", "y z"), commits=True)
    words = ["--toggles", "a,b", "--tile", "1,2", "--step", "x", "--step", "y z", "--commits"]
    assert shlex.split(command(settings, ())) == ["ablate", "run", *words]


@pytest.mark.parametrize("key", ["blocks", "seed"])
def test_a_number_from_an_edited_manifest_is_checked_too(key):
    with pytest.raises(InputError, match=f"--{key} is -1"):
        completed(Settings(target="cuda", **{key: -1}), UserFiles())


def test_doctor_takes_whatever_describes_a_study():
    assert {f"--{flag.name}" for flag in STUDY_FLAGS} <= set(ablate("doctor", "--help").out.split())


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("peers --timing profiler", "--timing is 'profiler'; it must be in-context or back-to-back."),
        ("peers --blocks 0", "--blocks is 0"),
        ("estimate a.py:b --cache hot", "--cache is 'hot'; it must be cold or warm."),
        ("show all --tile 0", "--tile is 0"),
        ("show all --commits", "--commits goes with a launcher"),
        ("toggles a.py:b", "Add --since REVISION"),
    ],
)
def test_every_command_checks_a_flags_value(words, said):
    ended = ablate(*words.split())
    assert ended.code == 2 and said in ended.err
