"""The manual's examples are true."""

import re
from pathlib import Path

from tests.analysis.readers.samples import read, times_of

MANUAL = (Path(__file__).parents[3] / "docs/importing.md").read_text(encoding="utf-8")


def test_both_tables_give_the_same_times(tmp_path):
    expected = {"baseline": 140.2, "fuse": 61.5, "unroll": 98, "fuse+unroll": 40.3}
    tables = re.findall(r"```csv\n(.*?)```", MANUAL, re.DOTALL)
    assert [times_of(read(tmp_path, table)) for table in tables] == [expected, expected]


def test_the_markdown_tables_are_a_sweep_and_a_ladder(tmp_path):
    wide, ladder = (read(tmp_path, table) for table in re.findall(r"```\n(\|.*?)```", MANUAL, re.DOTALL))
    assert list(wide.workload_fields.values()) == [{"rows": 512}, {"rows": 2048}]
    assert ladder.ladder


def test_the_notebook_example():
    names = {}
    exec(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)[-1], names)
    assert names["timings"]["time_us"].tolist() == [1400, 700]
