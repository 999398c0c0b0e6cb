import os
import random

import pytest

from study.targets.ascend_model import disk_cache

CONTENT = random.Random(0).randbytes(1000)


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "kernel-ablation"


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[:500], lambda data: data[:500] + bytes(8) + data[508:]],
)
def test_a_damaged_file_is_a_miss(folder, damage):
    disk_cache.write(b"key", CONTENT)
    assert disk_cache.read(b"key") == CONTENT
    (path,) = folder.rglob("*.gz")
    path.write_bytes(damage(path.read_bytes()))
    assert disk_cache.read(b"key") == b""


def test_a_later_process_drops_what_has_gone_unused_the_longest(monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 2500)
    for age, key in enumerate((b"first", b"second")):
        disk_cache.write(key, CONTENT)
        os.utime(disk_cache._path(key), (age, age))
    disk_cache.read(b"first")
    disk_cache._drop_least_recently_used.cache_clear()
    disk_cache.write(b"third", CONTENT)
    assert [disk_cache.read(key) for key in (b"first", b"second", b"third")] == [CONTENT, b"", CONTENT]


def test_a_folder_that_cannot_be_written_is_no_error(folder):
    folder.touch()
    disk_cache.write(b"key", CONTENT)
    assert disk_cache.read(b"key") == b""
