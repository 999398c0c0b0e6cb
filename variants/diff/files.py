"""Two versions of some files, their numbered hunks, and the sources that a subset of those gives."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass

from variants.diff.hunks import Hunk, Pair, paired_lines
from variants.diff.lines import Line, read_lines
from variants.diff.patches import unified
from variants.diff.text import side, written

Sources = Mapping[str, str]  # by path from the folder that is compared


@dataclass
class File:
    path: str
    own: Pair  # of a file that was added or deleted, this has its only hunk
    pairs: list[Pair]

    def leaves(self) -> Iterator[Pair]:
        for pair in (self.own, *self.pairs):
            yield from pair.pieces or [pair]

    def text(self, on: Set[int], padded: bool = False) -> str | None:
        top = self.own.lines[-1]
        return top.above + written(self.pairs, on, padded) + top.below if side(self.own, on) else None


class Diff:
    def __init__(self, old: Sources, new: Sources) -> None:
        self.old, self.new = old, new
        changed = sorted(path for path in {*old, *new} if old.get(path) != new.get(path))
        self.new_lines = {path: read_lines(text, path) for path, text in new.items()}
        self.old_lines = {
            path: read_lines(text, path) if path in changed else self.new_lines[path]
            for path, text in old.items()
        }
        self.files = [self._file(path) for path in changed]
        self.hunks: dict[int, Hunk] = {}
        for file in self.files:
            for pair in file.leaves():
                if hunk := pair.hunk:
                    hunk.number, hunk.path = hunk.number or len(self.hunks) + 1, file.path
                    hunk.pairs.append(pair)
                    self.hunks[hunk.number] = hunk

    def _file(self, path: str) -> File:
        own = Pair(self.old_lines.get(path), self.new_lines.get(path))
        pairs = paired_lines(own.old or Line([], ""), own.new or Line([], ""))
        if own.differs:
            whole = Hunk()
            for pair in (own, *pairs):
                pair.hunk = whole
        return File(path, own, pairs)

    def sources(self, on: Set[int], padded: bool = False) -> dict[str, str]:
        """With none of its hunks applied, a file is the old one exactly, and with all, the new one."""
        texts: dict[str, str | None] = dict(self.new if on else self.old)
        for file in self.files:
            own = {number for number, hunk in self.hunks.items() if hunk.path == file.path}
            if not own <= on:
                texts[file.path] = file.text(on, padded) if own & on else self.old.get(file.path)
        return {path: text for path, text in texts.items() if text is not None}

    def shown(self, before: Set[int], hunks: Set[int]) -> str:
        """What these hunks do to a version that has others, without changes of comments or formatting."""
        paths = {self.hunks[number].path for number in hunks}
        files = (file for file in self.files if file.path in paths)
        return "".join(unified(file.path, file.text(before), file.text(before | hunks), 1) for file in files)
