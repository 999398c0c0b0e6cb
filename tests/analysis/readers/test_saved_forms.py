"""A file as people really save it gives the same times as a clean one."""

import gzip
import zipfile

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from analysis.errors import AnalysisError
from analysis.readers import read_timings
from analysis.readers.text import decoded
from analysis.results import MAX_FILE_BYTES
from tests.analysis.readers.samples import TIMES_US, read, refusal, table, times_of

CLEAN = table()
HEADER, *ROWS = CLEAN.splitlines()


def comma(time_us):
    return str(time_us).replace(".", ",")


FORMS = {
    "clean": CLEAN,
    "semicolons and decimal commas": table(delimiter=";", time=comma),
    "three decimals after commas": table(delimiter=";", time=lambda us: comma(f"{us:.3f}")),
    "German grouping": table(delimiter=";", time=comma).replace("1400", "1.400"),
    "French grouping": table(delimiter=";", time=comma).replace("1400", "1\u202f400"),
    "English grouping": table(time=lambda us: f'"{us:,}"'),
    "quoted decimal commas": table(time=lambda us: f'"{comma(us)}"'),
    "exponents": table(time=lambda us: f"{us:.6E}"),
    "tabs": table(delimiter="\t"),
    "spaces": table("fuse,pad,wide,time (us)", delimiter="   "),
    "spaces after commas": table(delimiter=" , "),
    "Markdown": "\n".join(f"| {row.replace(',', ' | ')} |" for row in [HEADER, ":-:,---,---,--:", *ROWS]),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "sep line": "sep=;\n" + table(delimiter=";"),
    "title": "Kernel times, in us, second try\n\n" + CLEAN,
    "padded title and settings": "Times (us),H100,,\nBatch,32,,\nDim,2048,,\n,,,\n" + CLEAN,
    "title with an open quote": 'The 19" rack\n' + CLEAN,
    "time zone in the title": "Exported 10:00 EST\n" + CLEAN,
    "comments": "# fuse, then pad\n" + CLEAN + "# end\n",
    "header as a comment": "# " + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "blank columns": "".join(f",{row},,\n" for row in CLEAN.splitlines()),
    "notes": table("fuse,pad,wide,time_us,Notes", extra=['"slow, again\nsee log"']),
    "index": "".join(f"{place - 1 if place else ''},{row}\n" for place, row in enumerate([HEADER, *ROWS])),
    "units below the header": "\n".join(["fuse,pad,wide,time", ",,,µs", *ROWS]),
    "header repeated": "\n".join([HEADER, *ROWS[:4], HEADER, *ROWS[4:]]),
    "total and footer": CLEAN + "Total,,,2808.5\nExported by the lab\n",
    "spread beside the time": table("fuse,pad,wide,time_us,std_us,min_us", extra=["0.5", "3"]),
    "rate beside the time": table("fuse,pad,wide,time_us,GB/s", extra=["812.5"]),
    "code fence": f"```csv\n{CLEAN}```\n",
    "a row of dashes": "\n".join([HEADER, ",,,-", *ROWS]),
    "toggles with exponents": table(states=("0.00E+00", "1E+00")),
    "odd case": table("FUSE,Pad,wide,TIME (ΜS)", states=("oFF", "On")),  # noqa: RUF001
}


@pytest.mark.parametrize("form", FORMS)
def test_saved_form_gives_the_same_times(tmp_path, form):
    results = read(tmp_path, FORMS[form])
    assert times_of(results) == TIMES_US
    assert set(results.timings["kind"]) == {"imported"}
    assert "target" not in results.timings


@pytest.mark.parametrize(
    ("encoding", "toggle", "header"),
    [
        *(
            (name, "融合", "耗时(μs)")
            for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gbk")
        ),
        ("gbk", "fuse", "time (μs)"),
        ("cp1252", "fuse", "time (µs)"),
        ("cp1252", "größe", "time_us"),
    ],
)
def test_encodings_keep_names_and_units(tmp_path, encoding, toggle, header):
    results = read(tmp_path, table(f"{toggle},pad,wide,{header}"), encoding)
    assert times_of(results) == {cell.replace("fuse", toggle): us for cell, us in TIMES_US.items()}


@pytest.mark.parametrize(
    "text", [table("✓,pad,wide,time ± sd", delimiter="\t"), "\x1b[1ma\x1b[0m,µs\n0,1\n1,2\n"]
)
def test_utf8_is_never_taken_for_another_encoding(text):
    assert decoded(text.encode()) == text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('a,time_us\n0,"1,400"\n1,12\n', "row 2, column 'time_us': '1,400' could be 1400 or 1.400"),
        ("a;time_us\n0;1,400\n1;12\n", "could be 1400 or 1.400"),
        ("a;time_us\n0;1.400\n1;12\n", "could be 1400 or 1.400"),
        ("a,time_us\n0,14,5\n1,12,5\n", "decimal commas"),
        ("a,time_us,notes\n0,14,5\n1,12,5\n", "row 2, column 'time_us': '14,5' could be one number"),
        ('a,time_us,notes\n0,14,"oops\n1,12,\n', "row 2: a quotation mark is never closed"),
        ("a,a,time_us\n0,0,1\n1,1,2\n", "Columns 1 and 2 are both named 'a'"),
        ("a,time_us\n0,14\n1,12\n\na,time_ms\n0,14\n1,12\n0,3\n", "Row 5"),
        ("0,0,14\n1,0,12\n", "No header"),
        ("a,time_us\n", "no rows"),
        ("a,time_us\n0,\n1,\n", "'time_us' holds no times"),
        (" \n", "empty"),
        (bytes(range(256)), "binary"),
        (gzip.compress(CLEAN.encode(), mtime=0), "gzip"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "Save As"),
        ("<html><table>", "HTML"),
    ],
)
def test_what_cannot_be_read_in_one_way_is_refused(tmp_path, content, cause):
    assert cause in refusal(tmp_path, content)


def test_an_archive_that_is_no_workbook_is_told_how_to_export(tmp_path):
    with zipfile.ZipFile(tmp_path / "times.xlsx", "w") as workbook:
        workbook.writestr("xl/workbook.xml", "<workbook/>")
    with pytest.raises(AnalysisError, match=r"times\.xlsx.*Excel.*CSV UTF-8"):
        read_timings(tmp_path / "times.xlsx")


@pytest.mark.parametrize("sheets", [["small"], ["small", "large"]])
def test_each_sheet_of_a_workbook_is_a_workload(tmp_path, sheets):
    with pd.ExcelWriter(tmp_path / "times.xlsx") as workbook:
        pd.DataFrame({"Read me": ["Taken on Monday"]}).to_excel(workbook, sheet_name="cover", index=False)
        for name in sheets:
            frame = pd.DataFrame({"fuse": [False, True], "time (ms)": [1.234, 1]})
            frame.to_excel(workbook, sheet_name=name, startrow=2, startcol=1, index=False)
    timings = read_timings(tmp_path / "times.xlsx").timings
    assert timings["time_us"].tolist() == [1234, 1000] * len(sheets)
    assert list(dict.fromkeys(timings.get("workload", ["small"]))) == sheets


def test_a_file_past_the_limit_is_refused(tmp_path):
    path = tmp_path / "large.csv"
    with path.open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(AnalysisError, match="limit of 64 MB"):
        read_timings(path)


def test_an_absent_file_is_named(tmp_path):
    with pytest.raises(AnalysisError, match=r"absent\.csv.*No such file"):
        read_timings(tmp_path / "absent.csv")


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, len(CLEAN)), st.integers(0, 6), st.text('01,;.\n"+-e #usx', max_size=6))
def test_a_damaged_table_gives_positive_times_or_a_message(tmp_path, place, cut, inserted):
    try:
        results = read(tmp_path, CLEAN[:place] + inserted + CLEAN[place + cut :])
    except AnalysisError as error:
        assert str(error).startswith(str(tmp_path))
    else:
        assert (results.timings["time_us"].dropna() > 0).all()
