import pytest

from study.process.watched import WatchedTarget
from tests.study.run.driving import ESTIMATE, MEASURE, RESUME, ablate, contents, toggle_file


@pytest.fixture(autouse=True)
def no_target_opens(monkeypatch, tmp_path):
    monkeypatch.setattr(WatchedTarget, "__enter__", lambda _: pytest.fail("the target was opened"))
    monkeypatch.chdir(tmp_path)


def assert_refused(ended, message, folder):
    assert ended.code == 2
    assert message in ended.err
    assert not (folder / "runs").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*MEASURE, "--workload", f"rows={10**12}"), "the limit is 1,024 MiB"),
        ((*MEASURE, "--workload", "rows=0"), "positive"),
        ((*MEASURE, "--blocks", 1001), "limit of 1,000"),
        ((*MEASURE, "--blocks", 0), "--blocks is 0"),
        ((*MEASURE, "--tile", 0), "--tile is 0"),
        ((*MEASURE, "--tile", "16,wide"), "--tile is '16,wide'"),
        ((*MEASURE, "--gate", "half"), "default or full"),
        ((*MEASURE, "--tolerance", "nan"), "--tolerance is nan"),
        ((*MEASURE, "--label", "a"), "--label"),
        ((*MEASURE, "--seed", -1), "--seed is -1"),
        ((*MEASURE, "--timeout", "nan"), "--timeout is nan"),
        ((*MEASURE, "--cache", "hot"), "cold or warm"),
        ((*MEASURE, "--draws", 200), "--draws is for estimates"),
        ((*MEASURE, "--toggles", "a,c"), "no toggle 'c'"),
        ((*ESTIMATE, "--draws", 10**9), "limit of 10,000"),
        ((*ESTIMATE, "--blocks", 3), "--blocks is for measurements"),
        (("run", "--target", "tpu"), "Choose auto, npu, cuda, ascend-model"),
        (("run", "--resume"), "add --out"),
        ((*RESUME, "absent"), "no run to resume"),
    ],
)
def test_bad_flags(arguments, message, tmp_path):
    assert_refused(ablate(*arguments), message, tmp_path)


@pytest.mark.parametrize(
    ("toggles", "flags", "message"),
    [
        ([f"name='t{n}'" for n in range(11)], (), "the limit is 12 toggles"),
        ([f"name='t{n}'" for n in range(10)], ("--draws", 2000), "limit of 5,000,000 times"),
        (["name='clash', arguments={'B': 7}"], (), "mine.py:2"),
        (["name='typo', source='{% macro finish() %}tl.store(nowhere, x){% endmacro %}'"], (), "mine.py:2"),
        (["name='npu-only', dialects=['ascend']"], (), "only to the ascend dialect"),
        (["name='c', variations=[Variation(name='other', about='')]"], (), "'other' is taken"),
    ],
)
def test_bad_toggles(toggles, flags, message, tmp_path):
    assert_refused(
        ablate(*ESTIMATE, "--toggle-file", toggle_file(tmp_path, *toggles), *flags), message, tmp_path
    )


@pytest.mark.parametrize(
    ("name", "message"), [("manifest.json", "never overwritten"), ("notes", "not an empty")]
)
def test_a_folder_that_holds_anything_is_left_alone(name, message, tmp_path):
    (tmp_path / name).write_text("mine")
    assert_refused(ablate(*MEASURE, "--out", tmp_path), message, tmp_path)
    assert contents(tmp_path) == {name: b"mine"}
