import shutil
import subprocess

import pytest

from variants.diff.saved import Saved
from variants.diff.versions import find_versions
from variants.errors import InputError


def write(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return [root / path for path in files]


def git(folder, *commands):
    options = ["-c", "user.name=a", "-c", "user.email=a@b", "-c", "protocol.file.allow=always"]
    for words in commands:
        subprocess.run(["git", *options, *words.split()], cwd=folder, check=True, capture_output=True)


def commit(folder, files):
    write(folder, files)
    git(folder, "add -A", "commit -qm more")


def versions(since, launcher, imported=()):
    return find_versions(str(since), launcher, lambda: imported)


@pytest.fixture
def repository(tmp_path):
    """On the branch pr. Since that left trunk, both have changed a file."""
    top = tmp_path / "repository"
    top.mkdir()
    git(top, "init -q -b trunk", "config uploadpack.allowFilter true")
    commit(top, {"pkg/é k.py": "old\n", "pkg/rows.cu": "old\n", "notes.txt": "old", ".gitignore": "*.so\n"})
    git(top, "branch pr")
    commit(top, {"notes.txt": "later"})
    git(top, "checkout -q pr")
    commit(top, {"pkg/rows.cu": "new\n"})
    return top


def test_every_kind_of_change_is_read_and_nothing_is_touched(repository):
    write(repository, {"bench/new.py": "", "pkg/é k.py": "edited\n", "lib.so": "", "staged.json": ""})
    git(repository, "add staged.json")
    (repository / "notes.txt").unlink()
    (repository / ".gitignore").touch()  # git would like to refresh its index
    state = lambda: {path: path.stat().st_mtime_ns for path in repository.rglob("*")}  # noqa: E731
    before, found = state(), versions("trunk", repository / "bench/new.py")
    old = {"pkg/é k.py": Saved(b"old\n"), "pkg/rows.cu": Saved(b"old\n"), "notes.txt": Saved(b"old")}
    assert (found.checkout, found.old) == (repository, old | {"staged.json": None})
    assert list(map(found.is_untracked, ("bench/new.py", "lib.so", "pkg/rows.cu"))) == [True, False, False]
    assert state() == before


def test_a_branch_means_its_merge_base_and_a_commit_or_a_tag_itself(repository):
    git(repository, "tag v2 trunk")
    branch = versions("trunk", repository / "bench.py")
    assert list(branch.old) == ["pkg/rows.cu"] and "the merge base with trunk" in branch.notes[0]
    assert versions(branch.name, repository / "bench.py").old == branch.old
    for since in ("v2", "trunk^0"):
        assert versions(since, repository / "bench.py").old["notes.txt"] == Saved(b"later")


@pytest.mark.parametrize(
    "how", ["worktree add -q --detach {}", "clone -q {url} {}", "clone -q --filter=blob:none {url} {}"]
)
def test_a_worktree_and_a_clone_that_has_only_the_remote_branch(repository, tmp_path, how):
    git(repository, how.format(tmp_path / "other", url=repository.as_uri()))
    found = versions("trunk", tmp_path / "other/pkg/bench.py")
    assert (found.checkout, found.old) == (tmp_path / "other", {"pkg/rows.cu": Saved(b"old\n")})


@pytest.mark.parametrize("since", ["trunk", "HEAD~1"])
def test_a_shallow_clone_says_what_to_fetch_and_that_helps(repository, tmp_path, since):
    git(tmp_path, f"clone -q --depth 1 {repository.as_uri()} clone")
    with pytest.raises(InputError, match=f"This clone has no {since}") as error:
        versions(since, tmp_path / "clone/bench.py")
    git(tmp_path / "clone", str(error.value).partition("To fetch it: git ")[2])
    assert list(versions(since, tmp_path / "clone/bench.py").old) == ["pkg/rows.cu"]


def test_a_clone_that_is_too_shallow_for_the_merge_base_says_so(repository, tmp_path):
    git(tmp_path, f"clone -q --depth 1 --no-single-branch {repository.as_uri()} clone")
    with pytest.raises(InputError, match=r"too shallow.* `git fetch --unshallow`"):
        versions("trunk", tmp_path / "clone/bench.py")


def test_a_blobless_clone_that_cannot_reach_its_remote_says_what_to_fetch(repository, tmp_path):
    commit(repository, {"pkg/é k.py": "new\n"})  # so that no file of the clone's has the old text
    git(tmp_path, f"clone -q --filter=blob:none {repository.as_uri()} clone")
    shutil.rmtree(repository)
    with pytest.raises(InputError, match=r"lacks its files: `git diff \w{10}` fetches them"):
        versions("trunk", tmp_path / "clone/bench.py")


def test_a_submodule_that_has_moved_is_part_of_the_diff(repository, tmp_path):
    (inner := tmp_path / "inner").mkdir()
    git(inner, "init -q")
    commit(inner, {"tile.h": "old\n"})
    git(repository, f"submodule -q add {inner} third", "commit -qm added")
    commit(repository / "third", {"tile.h": "new\n"})
    assert versions("HEAD", repository / "bench.py").old == {"third/tile.h": Saved(b"old\n")}


def test_the_old_version_has_the_line_ends_that_a_checkout_would_give_it(repository):
    git(repository, "config core.autocrlf true")
    assert versions("trunk", repository / "bench.py").old["pkg/rows.cu"] == Saved(b"old\r\n")


def test_a_launcher_from_elsewhere_finds_the_repository_by_its_imports(repository, tmp_path):
    assert versions("trunk", tmp_path / "bench.py", [repository / "pkg/é k.py"]).checkout == repository


@pytest.mark.parametrize("since", ["nowhere", "--output=x", "trunk~5", "trunk:notes.txt", "@{9}", ""])
def test_what_is_no_revision_is_refused(repository, since):
    with pytest.raises(InputError, match=r"not a folder, nor a revision|git cannot read"):
        versions(since, repository / "bench.py")


def test_a_name_for_both_a_folder_and_a_branch_is_refused(repository, monkeypatch):
    write(repository, {"trunk/notes.txt": "folder\n"})
    monkeypatch.chdir(repository)
    with pytest.raises(InputError, match=r"Write \./trunk or trunk\^0"):
        versions("trunk", repository / "bench.py")
    assert versions("./trunk", repository / "bench.py").old == {"notes.txt": Saved(b"folder\n")}


def test_a_folder_is_taken_for_a_copy_of_the_one_that_it_resembles(tmp_path):
    launcher, *imported = write(tmp_path, {"bench.py": "", "new/pkg/__init__.py": "", "new/pkg/k.py": ""})
    write(tmp_path, {"old/pkg/__init__.py": "", "old/pkg/k.py": "", "other/x.py": ""})
    assert versions(tmp_path / "old", launcher, imported).checkout == tmp_path / "new"
    assert versions(tmp_path / "old/pkg", launcher, imported).checkout == tmp_path / "new/pkg"
    for since in ("other", "new"):
        with pytest.raises(InputError, match="holds no old copy"):
            versions(tmp_path / since, launcher, imported)
