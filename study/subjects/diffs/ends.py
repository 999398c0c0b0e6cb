"""A diff's two *ends*, the old and the new version. Runs each once, to learn which files they use."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path

from analysis.formats import listed
from study.process.blame import reason
from study.process.pool import CellProcess
from study.process.progress import say
from study.subjects.diffs.libraries import shared_libraries
from study.subjects.diffs.stale_code import check_installed_copies, unbuilt_source
from study.subjects.messages import VersionTrace
from study.subjects.processes import CellProcesses
from study.targets.protocol import CellFailure, NotCompiled
from variants.diff.files import Diff
from variants.diff.reach import reached_hunks
from variants.diff.saved import BINARY, Saved
from variants.diff.ties import Hunks, with_function
from variants.diff.trees import is_compiled_source
from variants.diff.versions import Between, Versions
from variants.errors import DefinitionError, InputError
from variants.launcher.libraries import Imported
from variants.launcher.options import Call, Choices, Stubbed

_LARGEST_KEPT_BYTES = 1 << 20


@dataclass
class _Use:
    """What one version used on any workload. Paths are from the top of its tree."""

    rows: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    modules: set[str] = field(default_factory=set)
    opened: set[str] = field(default_factory=set)
    traces: list[VersionTrace] = field(default_factory=list)


class Ends:
    """`old` and `new` name the two trees. `compare` sets `diff`, and the hunks that seem `reached`."""

    diff: Diff
    reached: Set[int]
    libraries: Sequence[Imported]  # that can be imported once for all versions

    def __init__(self, versions: Versions, steps: Sequence[Between], processes: CellProcesses) -> None:
        assert processes.trees
        self._versions, self._processes, self._trees = versions, processes, processes.trees
        self.cautions: list[str] = []
        # What the old version has in place of the new one's files. Other untracked files are in both.
        self._old = self._differences(versions.old)
        self._untracked = set(filter(versions.is_untracked, self._trees.paths)) - self._old.keys()
        self._old |= dict.fromkeys(filter(is_compiled_source, self._untracked))
        self._untracked -= {path for path, _ in self._users_functions()}
        self._old = self._with_users_functions(self._old)
        self.steps = [
            dataclasses.replace(each, files=self._with_users_functions(self._differences(each.files)))
            for each in steps
        ]
        self._only_in_steps = {path for each in self.steps for path in each.files} - self._old.keys()
        self._trees.changed = {*self._old, *self._only_in_steps}
        self.new = self._trees.define({})

    @property
    def old(self) -> str:
        return self._trees.define(dict(self._old))

    def imported(self) -> Choices:
        """The new version's workloads and toggles. The old one is imported too, as that may take a build."""
        imports: dict[str, list[Imported]] = defaultdict(list)

        def job(version: str, process: CellProcess) -> Choices:
            if self._may_share_libraries():
                imports[version] = process.ask("imports")
            return process.ask("choices")

        def run(version: str) -> Choices | None:
            with contextlib.suppress(*(() if version == self.new else (DefinitionError, InputError))):
                return self._processes.run(Call("", "", (), version), functools.partial(job, version))
            return None

        say("Running the old and the new version.")
        choices, *_ = self._processes.pool.side_by_side(run, list(dict.fromkeys([self.new, self.old])))
        if isinstance(choices, NotCompiled):
            raise DefinitionError(f"The new version itself fails: {reason(choices).rstrip('.')}.")
        if isinstance(choices, CellFailure):
            raise choices
        assert choices
        self.libraries = shared_libraries(imports[self.old], imports[self.new])
        return choices

    def _may_share_libraries(self) -> bool:
        """Not with stubs or the model's Triton, which change what a library imports. A step might too."""
        pool = self._processes.pool
        is_plain = pool.target.setup.kind == "measured" and not (self._processes.options.stub or self.steps)
        return is_plain and pool.capacity > 1 and not pool.target.server.has_imported_more

    def compare(self, calls: Sequence[Call]) -> None:
        """Runs both ends with these calls, one for each workload, and sets `diff` and `reached`."""
        self._in_old, self._in_new = self._run_both(calls)
        self._whole = {path for path in self._old if not self._is_used(path) and not is_compiled_source(path)}
        traces = [*self._in_old.traces, *self._in_new.traces]
        changed = [*self._old, *sorted(self._only_in_steps)]
        check_installed_copies(self._trees, changed, traces)
        sources = [path for path in changed if is_compiled_source(path) and not self._is_used(path)]
        unbuilt, cautions = unbuilt_source(self._trees, sources, traces)
        self.cautions += cautions
        read = {path for path in sources for end in (self.old, self.new) if self._trees.was_read(end, path)}
        # C++ that no compiler read, such as a project's tests, is left out. If no read was seen, all counts.
        self._compiled = (read or set(sources)) - set(unbuilt)
        self._make_diff()
        if not self.diff.hunks and self.reworded:
            self.keep_reworded_files_whole()
        if not self.diff.hunks or (self.cautions and not self.reached):
            function = self._processes.options.launcher.rpartition(":")[2]
            raise InputError(
                f"No code that {function} runs has changed since {self._versions.described}, in "
                f"{self._versions.checkout}. "
                + (" ".join(self.cautions) or "Comments and formatting do not count. Name another version.")
            )

    @property
    def stubbed(self) -> list[Stubbed]:
        return [each.report.stubbed for each in (*self._in_old.traces, *self._in_new.traces)]

    def version(self, on: Hunks) -> str:
        """The name of the tree with these hunks."""
        if on == self.diff.hunks.keys():
            return self.new
        return self._trees.define(self._differences(self.files(on, padded=True))) if on else self.old

    def unpadded_version(self, on: Hunks) -> str:
        """Like `version`, but with exactly the text that a patch would give."""
        return self._trees.define(self._differences(self.files(on)))

    def files(self, on: Hunks, padded: bool = False) -> dict[str, Saved | None]:
        """What a version has at each path where the two ends differ."""
        return self._saved(self.diff.sources(on, padded)) if on else dict(self._old)

    @property
    def reworded(self) -> str:
        """The old tree with the new docstrings, annotations and order of definitions. Empty if alike."""
        texts = self._reworded_texts()
        return self._trees.define(self._differences(self._saved({**self.diff.old, **texts}))) if texts else ""

    def keep_reworded_files_whole(self) -> None:
        """Where such rewording changes the work, each of those files becomes one hunk."""
        self._whole |= self._reworded_texts().keys()
        self._make_diff()

    def files_to_keep(self) -> dict[str, bytes]:
        """Both texts of each changed file, and a list by which a resumed run notices any other change."""
        ends = {"old": self._old, "new": self._new}
        rows = [
            f"{version} {saved.digest} {path!r}\n"
            for version, files in ends.items()
            for path, saved in sorted(files.items())
            if saved
        ]
        rows += [f"step {self._trees.define(each.files)} {each.name!r}\n" for each in self.steps]
        texts = {
            f"versions/{version}/{path}": saved.data
            for version, files in ends.items()
            for path, saved in files.items()
            if saved and len(saved.data) <= _LARGEST_KEPT_BYTES and not saved.text(path).startswith(BINARY)
        }
        return {**texts, "versions/changed.txt": "".join(rows).encode()}

    @functools.cached_property
    def _new(self) -> dict[str, Saved | None]:
        return {path: self._trees.saved(path) for path in self._old}

    def _users_functions(self) -> Iterator[tuple[str, str]]:
        """The path and name of the launcher, the reference and the check, if they lie in the checkout."""
        options = self._processes.options
        for function in filter(None, (options.launcher, options.reference, options.check)):
            file, _, name = function.rpartition(":")
            if (path := Path(file).resolve()).is_relative_to(self._versions.checkout):
                yield path.relative_to(self._versions.checkout).as_posix(), name

    def _with_users_functions(self, version: Mapping[str, Saved | None]) -> dict[str, Saved | None]:
        """Gives a version the launcher, the reference and the check, if only the new version has them."""
        files = dict(version)
        for path, name in self._users_functions():
            old, new = files.pop(path, None), self._trees.saved(path)
            if old and new:
                text = with_function(old.text(path), new.text(path), name)
                files[path] = old if text == old.text(path) else old.with_text(path, text)
        return files

    def _run_both(self, calls: Sequence[Call]) -> tuple[_Use, _Use]:
        """Runs both ends, and returns what the old and the new one used.

        An untracked file counts as added if the new version reads it. If the old version then fails for lack
        of an added file, it is *lent* that file, and is run again.
        """

        def trace(version: str) -> _Use:
            return self._traced(version, calls)

        first = self.old
        in_new, in_old = self._processes.pool.side_by_side(trace, [self.new, first])
        if isinstance(in_new, CellFailure):
            raise _fails("new", in_new)
        self._old |= dict.fromkeys(self._untracked & in_new.opened)
        tried, lent = first, []
        while True:
            if self.old != tried:
                [in_old] = self._processes.pool.side_by_side(trace, [tried := self.old])
            if not isinstance(in_old, CellFailure):
                break
            read = in_new.opened.union(filter(is_compiled_source, self._old))  # a compiler reads unseen
            added = [path for path in sorted(read) if self._old.get(path, True) is None]
            if not (missed := _named_in(str(in_old), added)):
                raise _fails("old", in_old)
            lent += missed
            self._old = {path: saved for path, saved in self._old.items() if path not in missed}
        for step, path in itertools.product(self.steps, lent):
            if not step.files.get(path, True):
                del step.files[path]
        if lent:
            self.cautions.append(
                f"The launcher does not run on the old version without {listed(lent, 4)}, so every cell has "
                "that new code, and it gets no credit."
            )
        return in_old, in_new

    def _traced(self, version: str, calls: Sequence[Call]) -> _Use:
        use, relative = _Use(), self._trees.relative
        for call in (dataclasses.replace(each, version=version) for each in calls):
            try:
                traced: VersionTrace = self._processes.run(call, lambda process: process.ask("trace"))
            except (CellFailure, DefinitionError, InputError) as error:
                cause = reason(call.cause_in(error)).rstrip(".")
                raise CellFailure(f"on workload {call.workload}: {cause}") from None
            use.traces.append(traced)
            use.modules.update(filter(None, map(relative, traced.used.modules)))
            use.opened.update(filter(None, map(relative, traced.used.opened)))
            for path, rows in traced.rows.items():
                use.rows[relative(path)] |= rows
        return use

    def _is_used(self, path: str) -> bool:
        loaded = (
            library
            for use in (self._in_old, self._in_new)
            for each in use.traces
            for library in each.libraries
        )
        return path in self._in_old.opened | self._in_new.opened or path in map(self._trees.relative, loaded)

    def _make_diff(self) -> None:
        unchanged = (self._in_old.modules | self._in_new.modules) - self._old.keys()
        same = _texts({path: self._trees.saved(path) for path in unchanged})
        self.diff = diff = Diff(same | _texts(self._old), same | _texts(self._new), self._whole)
        traces = (*self._in_old.traces, *self._in_new.traces)
        kernels = {ran.plan.kernel for each in traces for ran in each.report.launches}
        self.reached = reached_hunks(diff, self._in_old.rows, self._in_new.rows, kernels)
        for file in diff.files:
            is_used = self._is_used(file.path) or self._is_used(file.old_path)
            is_compiled = not self._compiled.isdisjoint((file.path, file.old_path))
            if not file.is_python and (is_used or is_compiled):
                self.reached |= file.hunks

    def _reworded_texts(self) -> dict[str, str]:
        """Each old file as the new version words it. That difference is in no hunk, but comes with any."""
        texts = {}
        for file in self.diff.files:
            old, text = self.diff.old.get(file.old_path), file.text(frozenset())
            if file.is_python and old and text and ast.dump(ast.parse(old)) != ast.dump(ast.parse(text)):
                texts[file.old_path] = text
        return texts

    def _saved(self, texts: Mapping[str, str]) -> dict[str, Saved | None]:
        files: dict[str, Saved | None] = dict.fromkeys(self._old)
        for path in files.keys() & texts.keys():
            old, new = self._old[path], self._new[path]
            if texts[path] == self.diff.new.get(path):
                files[path] = new
            elif texts[path] == self.diff.old.get(path):
                files[path] = old
            else:
                files[path] = (new or old or Saved(b"")).with_text(path, texts[path])
        return files

    def _differences(self, files: Mapping[str, Saved | None]) -> dict[str, Saved | None]:
        return {path: saved for path, saved in files.items() if saved != self._trees.saved(path)}


def _texts(files: Mapping[str, Saved | None]) -> dict[str, str]:
    return {path: saved.text(path) for path, saved in files.items() if saved}


def _fails(version: str, failure: CellFailure) -> DefinitionError:
    return DefinitionError(
        f"The {version} version itself fails {failure}. The launcher must run with both versions."
    )


def _named_in(error: str, paths: Sequence[str]) -> list[str]:
    """Those of the paths that this error says are missing, going by the modules and files that it quotes."""
    quoted = re.findall(r"(?:No module named|cannot import name|No such file or directory:) '([^']+)'", error)
    quoted += re.findall(r"(\S+): No such file or directory", error)  # as compilers say it
    names = {name for text in quoted for name in (Path(text).name, text.rpartition(".")[2])}
    return [path for path in paths if names & {*Path(path).parts, Path(path).stem}]
