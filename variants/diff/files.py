"""Two versions of some files, their numbered hunks, and the sources that a subset of those gives."""

import ast
from collections.abc import Collection, Iterator, Mapping, Set
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import PurePosixPath

from variants.diff.hunks import Hunk, LinePair, paired_lines, paired_rows
from variants.diff.lines import FUNCTIONS, Line, read_lines
from variants.diff.patches import unified
from variants.diff.plain_text import read_rows, read_whole
from variants.diff.saved import BINARY
from variants.diff.text import side, written
from variants.diff.trees import is_compiled_source

Sources = Mapping[str, str]  # by path from the folder that is compared
_RENAMED_FROM = 0.5  # a file counts as renamed if it keeps this share of its rows
_MOST_ROWS_SPLIT = 20_000


@dataclass
class File:
    path: str
    old_path: str  # the same as `path`, unless the file was renamed
    own: LinePair  # stands for the file itself, and has a hunk if it was added, removed or renamed
    pairs: list[LinePair]
    is_python: bool  # whether it was split into Python's statements
    is_whole: bool  # whether it is not split at all

    def leaves(self) -> Iterator[LinePair]:
        """Every pair that can have a hunk. An edited call gives its arguments in place of itself."""
        for pair in (self.own, *self.pairs):
            yield from pair.pieces or [pair]

    @property
    def hunks(self) -> set[int]:
        return {pair.hunk.number for pair in self.leaves() if pair.hunk}

    def renames(self) -> dict[str, str]:
        """The new name of each function that has one, by its old."""
        headers = (pair.lines for pair in self.pairs if pair.old and pair.new and pair.old.is_a(*FUNCTIONS))
        names = ([getattr(line.statement, "name", "") for line in lines] for lines in headers)
        return {old: new for old, new in names if new and old != new}

    def place_removals(self) -> None:
        """Gives the hunks their rows in the new version, for those that have no line there."""
        next_row = 1
        for pair in self.pairs:
            for each in pair.pieces or [pair]:
                if each.hunk and not each.new:
                    each.hunk.row_of_gap = pair.new.rows.start if pair.new else next_row
            next_row = pair.new.rows.stop if pair.new else next_row

    def path_with(self, on: Set[int]) -> str:
        return self.path if side(self.own, on) is self.own.new else self.old_path

    def text(self, on: Set[int], padded: bool = False) -> str | None:
        if not side(self.own, on):
            return None
        top = self.own.lines[-1]
        if self.is_python:
            return top.above + written(self.pairs, on, padded) + top.below
        rows = filter(None, (side(pair, on) for pair in self.pairs))
        return "".join(row.above + row.text for row in rows) + top.below


class Diff:
    """All the hunks between two versions. A file that is listed in `whole`, or is not text, is one hunk."""

    def __init__(self, old: Sources, new: Sources, whole: Collection[str] = ()) -> None:
        self.old, self.new = old, new
        changed = sorted(path for path in {*old, *new} if old.get(path) != new.get(path))
        self._whole = {
            path
            for path in changed
            for text in (old.get(path, ""), new.get(path, ""))
            if path in whole or text.startswith(BINARY) or text.count("\n") > _MOST_ROWS_SPLIT
        }
        self.new_lines = {path: self._read(path, text) for path, text in new.items()}
        self.old_lines = {
            path: self._read(path, text) if path in changed else self.new_lines[path]
            for path, text in old.items()
        }
        renamed = self._renamed([path for path in changed if path not in self._whole])
        self.files = [
            self._file(path, renamed.get(path, path)) for path in changed if path not in renamed.values()
        ]
        self.hunks: dict[int, Hunk] = {}
        for file in self.files:
            renames = file.renames()
            file.place_removals()
            for pair in file.leaves():
                if hunk := pair.hunk:
                    hunk.renames = renames
                    hunk.number, hunk.path = hunk.number or len(self.hunks) + 1, file.path
                    hunk.pairs.append(pair)
                    self.hunks[hunk.number] = hunk

    def _read(self, path: str, text: str) -> Line:
        if path in self._whole or text.startswith(BINARY):
            return read_whole(text)
        return read_lines(text, path) if path.endswith(".py") else read_rows(text, is_compiled_source(path))

    def _renamed(self, paths: list[str]) -> dict[str, str]:
        """The old path of each added file that is much like a removed one."""
        likeness = {
            (added, removed): SequenceMatcher(
                None, self.old[removed].splitlines(), self.new[added].splitlines()
            ).quick_ratio()
            for added in paths
            for removed in paths
            if added not in self.old
            and removed not in self.new
            and PurePosixPath(added).suffix == PurePosixPath(removed).suffix
        }
        renamed: dict[str, str] = {}
        for added, removed in sorted(likeness, key=likeness.__getitem__, reverse=True):
            is_free = added not in renamed and removed not in renamed.values()
            if is_free and self.new[added] and likeness[added, removed] >= _RENAMED_FROM:
                renamed[added] = removed
        return renamed

    def _file(self, path: str, old_path: str) -> File:
        own, is_whole = LinePair(self.old_lines.get(old_path), self.new_lines.get(path)), path in self._whole
        is_python = path.endswith(".py") and not is_whole
        old, new = own.old or Line([], ""), own.new or Line([], "")
        pairs = paired_lines(old, new) if is_python else paired_rows(old, new, is_whole)
        if path != old_path:
            own.hunk = Hunk()
        elif len(own.lines) == 1:
            whole = Hunk()
            for pair in (own, *pairs):
                pair.hunk = whole
        return File(path, old_path, own, pairs, is_python, is_whole)

    def sources(self, on: Set[int], padded: bool = False) -> dict[str, str]:
        """With none of its hunks applied, a file is the old one exactly, and with all, the new one."""
        texts = dict(self.new if on else self.old)
        for file in self.files:
            if not file.hunks <= on:
                text = file.text(on, padded) if file.hunks & on else self.old.get(file.old_path)
                texts.pop(file.path, None)
                if text is not None:
                    texts[file.path_with(on)] = text
        return texts

    def parses(self, on: Set[int]) -> bool:
        """Whether this version's Python is valid. An `elif` may be left without its `if`, for one."""
        texts = (
            file.text(on) for file in self.files if file.is_python and file.hunks & on and file.hunks - on
        )
        try:
            for text in texts:
                ast.parse(text or "")
        except SyntaxError:
            return False
        return True

    def shown(self, before: Set[int], hunks: Set[int]) -> str:
        """What these hunks do to a version that has others, without changes of comments or formatting."""
        parts = []
        for file in (file for file in self.files if file.hunks & hunks):
            if (old_path := file.path_with(before)) != file.path_with(before | hunks):
                parts.append(f"rename from {old_path}\nrename to {file.path}\n")
            if file.is_whole:
                parts.append(f"Files a/{file.path} and b/{file.path} differ\n")
            else:
                parts.append(unified(file.path, file.text(before), file.text(before | hunks), 1))
        return "".join(parts)
