"""A caption gets each caution's gist, whoever made the caution and however it was stored."""

import ast
import copy
from pathlib import Path

import pytest

from analysis.folder.doubts import timings_warnings
from analysis.folder.schema import CELL, Outcome
from analysis.report.figures.style import load_style
from analysis.report.labels import relabelled
from analysis.report.trust import _STORED_GISTS, gists
from analysis.results import OLDER_MODELS, Caution, WithGist
from tests.analysis.synthetic import attributed, independent, measured

ROOT = Path(__file__).parents[3]
PHRASES = [phrase for phrases in _STORED_GISTS.values() for phrase in phrases]
# For each file that makes stored cautions: the phrase that recognizes each of its messages.
MAKERS = {
    "analysis/folder/doubts.py": ["is unsure"],
    "study/gate/launcher.py": ["The gate"] * 2 + ["the gate"] * 3,
    "study/subjects/differences.py": ["not the same operation", "no such inputs occur"],
    "study/subjects/diffs/by_hunks.py": ["seen to reach", "cells were timed", "fewer versions were run"]
    + ["--change"] * 4,
    "study/subjects/diffs/ends.py": ["gets no credit"],
    "study/subjects/diffs/ladder.py": ["part of the next step", "steps, so some"],
    "study/subjects/diffs/stale_code.py": ["--build left", "seen to compile"],
    "study/subjects/later_call.py": ["The gate", "the gate"],
    "study/targets/ascend_model/coverage.py": ["A card can fault"],
    "study/targets/ascend_model/executor.py": [
        "wait for the host",
        "fuse all of its function",
        "by its bytes",
    ],
    "study/targets/ascend_model/model/weaknesses.py": ["is unsure"],
    "study/targets/cuda/nvml.py": ["other process", "throttled"],
    "study/targets/cuda/replay.py": ["middle half"],
    "study/targets/npu/card.py": ["other process", "other process", "MHz of its rated"],
    "study/targets/npu/profile.py": ["middle half"],
    "variants/conv1d/recorded.txt": ["we rebuilt"],
}
ONLY_IN_OLDER_RUNS = {"reconstruction"}


def texts_in(node):
    """Its strings, other than docstrings and errors. Many makers need a device, so they are not called."""
    if isinstance(node, ast.Raise) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        return []
    if isinstance(node, ast.JoinedStr):
        return ["".join(part.value if isinstance(part, ast.Constant) else "{}" for part in node.values)]
    if isinstance(node, ast.Constant):
        return [node.value] if isinstance(node.value, str) else []
    return [text for child in ast.iter_child_nodes(node) for text in texts_in(child)]


def study(**fields):
    return attributed(measured("ab", independent({"a": 2, "b": 3}), **fields))


@pytest.mark.parametrize("maker", MAKERS)
def test_a_stored_caution_still_has_the_phrase_that_finds_its_gist(maker):
    source = (ROOT / maker).read_text(encoding="utf-8")
    texts = texts_in(ast.parse(source)) if maker.endswith(".py") else [source]
    first_matches = (next((phrase for phrase in PHRASES if phrase in text), None) for text in texts)
    assert sorted(filter(None, first_matches)) == sorted(MAKERS[maker])


def test_every_phrase_has_a_maker_and_gives_its_gist():
    assert set(PHRASES) == ONLY_IN_OLDER_RUNS.union(*MAKERS.values())
    cautions = tuple(Caution("", f"So {phrase}.") for phrase in PHRASES)
    assert gists(study(cautions=cautions)) == list(filter(None, _STORED_GISTS))
    assert set(_STORED_GISTS) - {""} <= set(load_style(lang="zh").translations)


def test_a_timings_warning_is_a_caution_as_it_is_made_now_and_as_runs_have_stored_it():
    busy = Outcome((), CELL, warnings=("Busy.",))
    made = (*timings_warnings({"w": [busy]}), *timings_warnings({"w": [busy], "v": []}))
    stored = ("Hot. (3 of 24 timings)", "Hot. (3 of 24 timings, in workload w)")
    assert study(warnings=(*made, *stored, "Only a note.")).cautions == (*made, *stored)


def test_a_caution_that_the_analysis_makes_keeps_its_gist_through_labels_and_copies():
    found = study(drift=0.2, partial=True, model_version=min(OLDER_MODELS))
    assert len(found.cautions) >= 3 and all(isinstance(each, WithGist) for each in found.cautions)
    assert "The device was not quiet" in gists(found)
    assert gists(relabelled(found, {"a": "fuse"})) == gists(copy.deepcopy(found)) == gists(found)
    assert set(gists(found)) <= set(load_style(lang="zh").translations)
