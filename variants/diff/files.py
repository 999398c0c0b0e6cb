"""Two versions of some files, their numbered hunks, and the sources that a subset of those gives."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field

from variants.diff.hunks import ALIKE, Hunk, Pair, likeness, paired_lines
from variants.diff.lines import Line, read_lines
from variants.diff.text import side, unified, written

Sources = Mapping[str, str]  # by path from the folder that is compared, with forward slashes


@dataclass
class File:
    old_path: str  # empty if it was added
    new_path: str  # empty if it was deleted
    own: Pair  # has a hunk if the file was added, deleted or renamed
    pairs: list[Pair] = field(default_factory=list)

    def leaves(self) -> Iterator[Pair]:
        for pair in (self.own, *self.pairs):
            yield from pair.pieces or [pair]

    def state(self, on: Set[int]) -> tuple[str, str | None]:
        """Its path and its text, which is None where it does not exist."""
        line = side(self.own, on)
        path = self.new_path if line is self.own.new else self.old_path
        top = self.own.lines[-1]
        return path, top.above + written(self.pairs, on) + top.below if line else None


class Diff:
    def __init__(self, old: Sources, new: Sources) -> None:
        self.old, self.new = old, new
        self.new_lines = {path: read_lines(text, path) for path, text in new.items()}
        self.old_lines = {
            path: self.new_lines[path] if text == new.get(path) else read_lines(text, path)
            for path, text in old.items()
        }
        self.files = [self._file(*paths) for paths in self._changed_paths()]
        self.hunks: dict[int, Hunk] = {}
        for file in self.files:
            for pair in file.leaves():
                if pair.hunk and not pair.hunk.number:
                    pair.hunk.number, pair.hunk.path = len(self.hunks) + 1, file.new_path or file.old_path
                    self.hunks[pair.hunk.number] = pair.hunk
                if pair.hunk:
                    pair.hunk.pairs.append(pair)

    def _changed_paths(self) -> Iterator[tuple[str, str]]:
        gone = sorted(self.old.keys() - self.new.keys())
        for path in sorted(self.new):
            if path not in self.old:
                words = _meanings(self.new_lines[path])
                scores = {each: likeness(_meanings(self.old_lines[each]), words) for each in gone if words}
                like = max(
                    (each for each in scores if scores[each] >= ALIKE), key=scores.__getitem__, default=""
                )
                gone = [each for each in gone if each != like]
                yield like, path
            elif self.old[path] != self.new[path]:
                yield path, path
        yield from ((path, "") for path in gone)

    def _file(self, old_path: str, new_path: str) -> File:
        old, new = self.old_lines.get(old_path), self.new_lines.get(new_path)
        own = Pair(old, new, Hunk() if old_path != new_path else None)
        pairs = paired_lines(old or Line([], ""), new or Line([], ""))
        for pair in pairs if not (old and new) else ():
            pair.hunk = own.hunk
        return File(old_path, new_path, own, pairs)

    def sources(self, on: Set[int]) -> dict[str, str]:
        """With no hunk of its own applied, a file is the old one exactly, and with all, the new one."""
        sources = {path: text for path, text in self.new.items() if text == self.old.get(path)}
        for file in self.files:
            applied = {pair.hunk.number in on for pair in file.leaves() if pair.hunk} or {bool(on)}
            if applied == {True}:
                path, text = file.new_path, self.new.get(file.new_path)
            elif applied == {False}:
                path, text = file.old_path, self.old.get(file.old_path)
            else:
                path, text = file.state(on)
            if text is not None:
                sources[path] = text
        return sources

    def shown(self, before: Set[int], hunks: Set[int]) -> str:
        """What these hunks do to a version that has others, without changes of comments or formatting."""
        touched = [
            file for file in self.files if any(p.hunk and p.hunk.number in hunks for p in file.leaves())
        ]
        return "".join(
            unified(*file.state(before - hunks), *file.state(before | hunks), 1) for file in touched
        )


def _meanings(file: Line) -> list[str]:
    return [line.meaning for line in file.walk()][1:]


def patch(before: Sources, after: Sources) -> str:
    return "".join(
        unified(path, before.get(path), path, after.get(path)) for path in sorted({*before, *after})
    )
