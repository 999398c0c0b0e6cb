import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from analysis.errors import AnalysisError
from analysis.folder.files import DamagedRun, kernel_file
from analysis.folder.read import read_run
from analysis.folder.recorder import csv_bytes
from analysis.folder.tables import read_table, texts
from analysis.readers import read_timings
from tests.study.run.driving import ROOT, ablate, contents, read_results

# Made by the release of each format, and never to be made again: see their manifests for the commands.
FORMAT_1 = ROOT / "tests/fixtures/format-1"
FORMAT_2 = ROOT / "tests/fixtures/format-2.zip"
FORMAT_3 = ROOT / "tests/fixtures/format-3.zip"
MEDIANS = {"baseline": 15.7, "cat": 4.24, "grid": 26.9, "cat+grid": 4.97}


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "moved 运行")


def edit_manifest(run, **changes):
    path = run / "manifest.json"
    path.write_text(json.dumps({**json.loads(path.read_text(encoding="utf-8")), **changes}))


def test_a_format_1_run_opens_and_reports(run):
    results = read_results(run)
    assert (results.partial, results.warnings, results.held_on) == (False, (), ("align",))
    assert [toggle.name for toggle in results.toggles] == ["cat", "grid"]
    assert len(results.sources) == 4 and len(results.draws) == 200
    medians = results.timings.query("role == 'cell'").groupby("cell").time_us.median()
    assert dict(medians) == pytest.approx(MEDIANS, rel=5e-3)
    ended = ablate("report", run, "--json")
    [result] = json.loads(ended.out)["results"]
    assert (ended.code, result["kind"]) == (0, "estimated")
    assert result["speedup"] == pytest.approx(medians["baseline"] / medians["cat+grid"], rel=1e-3)


def test_a_format_1_estimate_is_marked_as_the_older_models():
    results = read_results(FORMAT_1)
    assert results.older_model and read_timings(FORMAT_1 / "timings.csv").older_model
    assert (
        results.workload_fields["batch=4,dim=256"].items()
        >= {"batch": 4, "bias": False, "dtype": "bfloat16"}.items()
    )
    block = read_timings(next(FORMAT_1.glob("benchmarks/*.json")))
    assert block.older_model and set(block.timings.kind) == {"estimated"}
    assert list(block.timings.time_us) == pytest.approx(list(results.timings.time_us))


def test_a_format_2_run_opens_from_its_zip_file():
    runs = read_run(FORMAT_2)
    assert [(each.compiler, each.reconstructed) for each in runs] == [("tutorial", True), ("released", False)]
    for results in runs:
        assert (results.partial, results.older_model, results.warnings) == (False, False, ())
        assert (results.held_on, len(results.sources), len(results.draws)) == (("align",), 4, 200)
        assert [(each.name, each.first_level) for each in results.toggles] == [
            ("cat", None),
            ("TILE=256", 128),
        ]


def test_a_format_3_run_of_an_operation_opens_whole():
    results, baseline = read_results(FORMAT_3), ("default", "baseline")
    assert (results.partial, results.warnings, len(results.sources)) == (False, (), 2)
    assert [(each.name, each.rough) for each in results.kernels[baseline]] == [
        ("aten.add", True),
        ("double", False),
    ]
    assert results.tuned[baseline] == {"TILE": 2048}
    assert "wait for the host at fusion.py:22" in results.cautions[0].text
    assert results.cautions[-1].unsure_cells == ("baseline",)


def zipped(path, *tops, extra=()):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for top in tops:
            for name, data in contents(FORMAT_1).items():
                archive.writestr(top + (name.replace("/", "\\") if "\\" in top else name), data)
        for name in extra:
            archive.writestr(name, "x")
    return path


@pytest.mark.parametrize("top", ["", "我的 run/", "./", "./run/", "run\\"])
def test_a_zip_file_reads_as_its_folder_and_is_not_unpacked(tmp_path, top):
    path = zipped(tmp_path / "run.zip", top, extra=["__MACOSX/._manifest.json", "../outside"])
    packed, plain = read_results(path), read_results(FORMAT_1)
    for table in ("timings", "facts", "draws"):
        pd.testing.assert_frame_equal(getattr(packed, table), getattr(plain, table))
    assert (packed.sources, packed.warnings, list(tmp_path.iterdir())) == (plain.sources, (), [path])


@pytest.mark.parametrize(
    ("tops", "change", "message"),
    [
        (["a/", "b/"], bytes, "holds 2 runs"),
        (["a/b/"], bytes, "holds no runs"),
        ([""], lambda data: data[: len(data) // 2], "cannot be read as a zip file"),
        (
            [""],
            lambda data: re.sub(rb"(?s)(timings.csv.{99}).", rb"\1?", data, count=1),
            "timings.csv cannot be read",
        ),
    ],
)
def test_a_zip_file_that_is_no_whole_run_is_refused(tmp_path, tops, change, message):
    path = zipped(tmp_path / "run.zip", *tops)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(AnalysisError, match=message):
        read_run(path)


def test_a_zip_file_past_the_limit_is_refused_unread(tmp_path, monkeypatch):
    path = zipped(tmp_path / "run.zip", "")
    monkeypatch.setattr("analysis.folder.files._LARGEST_ZIP_BYTES", 2 * path.stat().st_size)
    monkeypatch.setattr(zipfile.ZipFile, "open", lambda *_: pytest.fail("a file was read"))
    with pytest.raises(AnalysisError, match="unpacks to more than the limit"):
        read_run(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Ascend910_9392", "Ascend910B4", "has the device 'Ascend910B4', but .* has 'Ascend910_9392'"),
        ('"cores": 48', '"cores": 40', "manifest.json has been edited"),
    ],
)
def test_an_edited_manifest_is_noticed(tmp_path, old, new, message):
    shutil.unpack_archive(FORMAT_2, tmp_path)
    path = tmp_path / "manifest.json"
    path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    ended = ablate("report", tmp_path)
    assert re.search(message, " ".join((ended.out + ended.err).split()))


def test_opening_a_run_imports_no_torch_and_executes_nothing(run):
    for kernel in run.rglob("*.py"):
        kernel.write_text("raise SystemExit('it was run')")
    code = "import sys, analysis.folder.read as f;f.read_run(sys.argv[1]);assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, run], cwd=ROOT, check=True)


@pytest.mark.parametrize(
    ("delimiter", "mark", "encoding"),
    [(",", ".", "utf-8-sig"), (";", ",", "cp1252"), ("\t", ".", "utf-16"), (",", ",", "gbk")],
)
def test_tables_saved_again_by_a_spreadsheet_read_the_same(run, delimiter, mark, encoding):
    for path in run.glob("*.csv"):
        header, *rows = csv.reader(io.StringIO(path.read_text(encoding="utf-8")))
        rows = [[field.replace(".", mark) if field[:1].isdigit() else field for field in row] for row in rows]
        text = io.StringIO()
        notes = ["notes"] if path.name != "draws.csv" else []
        csv.writer(text, delimiter=delimiter).writerows([header + notes, *rows, [""] * len(header)])
        path.write_bytes(text.getvalue().encode(encoding))
    saved, clean = read_results(run), read_results(FORMAT_1)
    for table in ("timings", "facts", "draws"):
        pd.testing.assert_frame_equal(getattr(saved, table), getattr(clean, table))
    assert (saved.partial, saved.warnings) == (False, ())


def test_a_checkout_with_windows_line_ends_reads_the_same(run):
    for path in filter(os.path.isfile, run.rglob("*")):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert (read_results(run).sources, read_results(run).warnings) == (read_results(FORMAT_1).sources, ())


@pytest.mark.parametrize("name", ["manifest.json", "timings.csv", "facts.csv", "draws.csv"])
@pytest.mark.parametrize("damage", ["missing", "empty", "binary", "folder", "link out", "pipe"])
def test_a_damaged_file_is_named(run, name, damage):
    path = run / name
    path.unlink()
    {
        "missing": lambda: None,
        "empty": path.touch,
        "binary": lambda: path.write_bytes(bytes(range(256))),
        "folder": path.mkdir,
        "link out": lambda: path.symlink_to(FORMAT_1 / name),
        "pipe": lambda: os.mkfifo(path),
    }[damage]()
    ended = ablate("report", run)
    assert ended.code == 2
    assert str(path) in ended.err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-4], "cut short in row 1201"),
        (lambda text: text.replace("estimated", "measured"), "row 2.*only an estimate has draws"),
        (lambda text: text.replace(",ok,", ",ok,-", 1), "row 2.*not a positive time"),
        (lambda text: text.replace(",ok,", ",ok,about ", 1), "row 2.*not a number"),
        (lambda text: text.replace("baseline,0,0", "baseline,1,0", 1), "already has a time"),
        (lambda text: text.replace("time_us", "time_ms"), "column named 'time_us'"),
        (lambda text: text + text.splitlines()[1], "row 1202.*already has a time"),
    ],
)
def test_timings_that_the_run_cannot_have_written_are_refused(run, change, message):
    path = run / "timings.csv"
    path.write_text(change(path.read_text()))
    with pytest.raises(DamagedRun, match=f"timings.csv.*{message}"):
        read_results(run)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("timings.csv", lambda text: text.replace(",ok,", ",ok,9", 1), "cell baseline, role cell, draw 1\\."),
        ("facts.csv", lambda text: text.replace(",tile,128,", ",tile,64,", 1), "name tile"),
        ("facts.csv", lambda text: "".join(text.splitlines(keepends=True)[:20]), "does not have the value"),
        ("draws.csv", lambda text: "".join(text.splitlines(keepends=True)[:31]), "has 30 draws"),
    ],
)
def test_a_table_that_its_raw_record_contradicts_is_refused(run, name, change, message):
    (run / name).write_text(change((run / name).read_text()))
    with pytest.raises(DamagedRun, match=f"{name}.*{message}"):
        read_results(run)


def test_lost_rows_make_a_run_partial(run):
    path = run / "timings.csv"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-7]))
    results = read_results(run)
    assert results.partial
    assert results.warnings[0].startswith("timings.csv has")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 4, "toggles": None}, "has format 4.*newer release"),
        ({"format": "1"}, "names no format"),
        ({"toggles": [{"name": 7}]}, r"toggles\[0\].name"),
        ({"toggles": [{"name": "kind"}]}, "toggles cannot be"),
        ({"setup": {"target": "npu"}}, "missing required field `kind`"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_named(run, changes, message):
    edit_manifest(run, **changes)
    with pytest.raises(DamagedRun, match=f"manifest.json.*{message}"):
        read_results(run)


def test_keys_of_a_later_release_are_ignored(run):
    edit_manifest(run, something_new=[1])
    assert not read_results(run).partial


def test_a_changed_kernel_or_one_outside_the_folder_is_named_and_not_shown(run):
    changed, linked = (kernel_file("batch=4,dim=256", cell) for cell in ("cat", "grid"))
    (run / changed).write_text("# something else")
    (run / linked).unlink()
    (run / linked).symlink_to(FORMAT_1 / linked)
    results = read_results(run)
    assert {cell for _, cell in results.sources} == {"baseline", "cat+grid"}
    assert changed in results.warnings[0] and linked in results.warnings[0]


@given(st.text(min_size=1), st.text(min_size=1))
def test_any_names_make_one_short_file_name_of_their_own(first, second):
    folder, name = kernel_file(first, second).split("/")
    assert folder == "kernels" and len(name.encode()) < 200 and not name.startswith(".")
    assert kernel_file(first, second) != kernel_file(first + "/", second) != kernel_file(first + "_", second)


@given(st.lists(st.text("=+-@'\",; a1µ融", min_size=1), min_size=1))
def test_text_is_never_a_formula_and_comes_back_as_it_was(names):
    data = csv_bytes([("name", "n"), *((name, 1) for name in names)])
    assert not any(row[0].startswith(tuple("=+-@")) for row in csv.reader(io.StringIO(data.decode())))
    assert list(texts(read_table(data, ["name"]).fields["name"])) == names
