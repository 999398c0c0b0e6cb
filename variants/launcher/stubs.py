"""`--stub PACKAGE`: a file imports without that package, as long as it computes nothing with it."""

from __future__ import annotations

import contextlib
import importlib
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from variants.errors import DefinitionError, InputError
from variants.launcher.options import AUTO
from variants.origin import OUR_PACKAGES, Origin
from variants.sweeps import parse_literal

_NEEDED_PACKAGES = {
    "torch",
    "triton",
    "triton.language",
    "numpy",
    *OUR_PACKAGES,
    *sys.stdlib_module_names,
}
# Special methods that need a value. On a stub, each raises an error that names it.
_ARITHMETIC = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and xor"
_OTHER_USES = "bool int float index round neg pos abs invert lt le gt ge len iter contains fspath array"


class Stub(ModuleType):
    """A module of a stubbed package, or anything that is taken from one. It has a name and no value."""

    # These have double underscores so that they cannot hide a name of the stubbed package.
    __given__: Mapping[str, str]  # VALUE by NAME, from each --stub NAME=VALUE
    __reason__: (
        str  # the error, if the stub replaces code that failed. Calling the stub is then an error too.
    )

    def __getattr__(self, name: str) -> Any:
        dotted = f"{self.__name__}.{name}"
        if text := _given_text(self, dotted):
            found = _parse_given(text)
        elif name.startswith("__"):  # Python asks for many of these, to learn what an object can do
            raise AttributeError(no_value(dotted, self.__reason__))
        elif name in ("data_ptr", "cache_key"):  # Triton asks a kernel's arguments for these
            _refuse(self)
        elif name in _REAL_NAMES:
            found = _REAL_NAMES[name](name)
        else:
            found = make_stub(dotted, self.__given__, self.__reason__)
        setattr(self, name, found)
        return found

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        dotted = f"{self.__name__}()"
        if text := _given_text(self, dotted):
            return _parse_given(text)
        if self.__reason__:
            raise DefinitionError(f"{calling_line()}: {no_value(dotted, self.__reason__)}.")
        if holds_tensor([arguments, keywords]):
            raise DefinitionError(
                f"{calling_line()}: {self.__name__} is a stub, so its work on these tensors would be left "
                "out. Install its package and stub less, or do that work with torch or Triton."
            )
        if len(arguments) == 1 and callable(arguments[0]) and not isinstance(arguments[0], Stub):
            return arguments[0]  # as a decorator
        return make_stub(dotted, self.__given__)

    def __repr__(self) -> str:
        return f"<{no_value(self.__name__, self.__reason__)}>"

    # For annotations, base classes, registries and `with`.
    def __or__(self, other: Any) -> Stub:
        return self if isinstance(other, Stub) or _is_annotation(other) else _refuse(self)

    def __getitem__(self, index: Any) -> Stub:
        if isinstance(index, int | slice) or holds_tensor(index):
            _refuse(self)
        return make_stub(f"{self.__name__}[{index!r}]", self.__given__, self.__reason__)

    def __eq__(self, other: Any) -> bool:
        is_module = type(other) is ModuleType  # Triton's interpreter compares a kernel's globals with modules
        return self is other if self is other or is_module or _is_annotation(other) else _refuse(self)

    def __mro_entries__(self, _: Any) -> tuple[()]:
        return _refuse(self) if self.__reason__ else ()

    def __enter__(self) -> Stub:
        return self

    def __instancecheck__(self, *_: Any) -> bool:
        return False

    __setitem__ = __exit__ = __subclasscheck__ = __instancecheck__
    __ror__, __hash__ = __or__, ModuleType.__hash__

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> NoReturn:
        raise DefinitionError(f"{calling_line()}: {no_value(cls.__qualname__, cls.__reason__)}.")


def _refuse(stub: Stub, *_: Any, **__: Any) -> NoReturn:
    raise DefinitionError(f"{calling_line()}: {no_value(stub.__name__, stub.__reason__)}.")


for _use in [*_OTHER_USES.split(), *(side + name for name in _ARITHMETIC.split() for side in ("", "r"))]:
    setattr(Stub, f"__{_use}__", _refuse)


def make_stub(name: str, given: Mapping[str, str], cause: str = "") -> Stub:
    """Each stub has a class of its own, so that a TypeError from Python or a library names the stub."""
    kind = type(f"stub {name}", (Stub,), {"__given__": given, "__reason__": cause, "__qualname__": name})
    return kind(name)


def given_or_stub(name: str, given: Mapping[str, str], cause: str) -> Any:
    stub = make_stub(name, given, cause)
    return _parse_given(text) if (text := _given_text(stub, name)) else stub


def no_value(name: str, cause: str) -> str:
    """The message for a stub that was used as a value."""
    option = f"{name}=VALUE" if name.replace(".", "").isidentifier() else f'"{name}=VALUE"'
    if cause:
        return (
            f"{name} is a stub, because of this: {cause}. Mend that, or give it a value with --stub {option}"
        )
    return f"{name} is a stub, and has no value. Give it one with --stub {option}, or install its package"


def is_never_stubbed(module: str) -> bool:
    """Whether the module is in a package that we need ourselves, and so must never be stubbed."""
    return module.partition(".")[0] in _NEEDED_PACKAGES


def calling_line() -> Origin:
    """The innermost line on the stack outside the packages that we need. It may be in any other package."""
    frames = (
        Origin(frame.f_code.co_filename, line)
        for frame, line in traceback.walk_stack(sys._getframe())
        if not is_never_stubbed(frame.f_globals.get("__name__", ""))
    )
    return next(frames, Origin("the launcher", 1))


def _is_annotation(value: Any) -> bool:
    return value is None or isinstance(value, type) or type(value).__module__ in ("typing", "types")


def holds_tensor(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return any(map(holds_tensor, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, ModuleType | type) and hasattr(value, "shape")


def _given_text(stub: Stub, dotted: str) -> str:
    """The VALUE of the first --stub NAME=VALUE whose NAME ends this dotted name, or else empty."""
    return next((text for end, text in stub.__given__.items() if f".{dotted}".endswith(f".{end}")), "")


def _parse_given(text: str) -> Any:
    """A literal, a name of torch's, `tl.constexpr(...)` of those, or else the text itself."""
    if text.startswith("tl.constexpr("):
        return pkgutil.resolve_name("triton.language:constexpr")(_parse_given(text.partition("(")[2][:-1]))
    if text.startswith("torch."):
        return pkgutil.resolve_name(text)
    return parse_literal(text)


def _ascend_operation(name: str) -> Any:
    """One of triton-ascend's own operations. Later releases keep them outside `triton.language`."""
    language = importlib.import_module("triton.language")
    return getattr(language, name, None) or pkgutil.resolve_name(
        f"triton.language.extra.cann.extension:{name}"
    )


def _libdevice(_: str) -> ModuleType:
    """Ascend's libdevice if there is one, since in triton-ascend 3.2.0 the usual one has empty functions."""
    extra = importlib.import_module("triton.language.extra")
    return importlib.import_module(f"{getattr(extra, 'ascend', extra).__name__}.libdevice")


def _cores(kind: str) -> int:
    driver = importlib.import_module("triton.runtime").driver.active
    return driver.utils.get_device_properties(driver.get_current_device())[kind]


# Projects such as vLLM re-export these from modules of their own. A stub gives the real thing for each.
_REAL_NAMES: dict[str, Callable[[str], Any]] = {
    "triton": importlib.import_module,
    "tl": lambda _: importlib.import_module("triton.language"),
    "tldevice": _libdevice,
    "HAS_TRITON": lambda _: True,
    **dict.fromkeys(("insert_slice", "extract_slice", "get_element"), _ascend_operation),
    "get_vectorcore_num": lambda _: lambda: _cores("num_vectorcore"),
    "get_aicore_num": lambda _: lambda: _cores("num_aicore"),
}


class _Finder:
    def __init__(self, packages: Sequence[str], make: Callable[[str], ModuleType]) -> None:
        self._prefixes, self._make = tuple(f"{package}." for package in packages), make

    def owns(self, name: str) -> bool:
        return f"{name}.".startswith(self._prefixes)

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if self.owns(name) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self._make(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


@contextlib.contextmanager
def replacing(packages: Sequence[str], make: Callable[[str], ModuleType]) -> Iterator[None]:
    """Inside the block, every module of these packages comes from `make`, even if they are installed."""
    finder: Any = _Finder(packages, make)
    hidden = {name: sys.modules.pop(name) for name in list(filter(finder.owns, sys.modules))}
    sys.meta_path.insert(0, finder)
    try:
        for package in packages:
            if "." not in package:  # now, since the user's code may put a finder before ours
                importlib.import_module(package)
        yield
    finally:
        sys.meta_path.remove(finder)
        for name in list(filter(finder.owns, sys.modules)):
            del sys.modules[name]
        sys.modules.update(hidden)


def given_values(packages: Sequence[str]) -> dict[str, str]:
    return dict(each.split("=", 1) for each in packages if "=" in each)


def stubbing(packages: Sequence[str]) -> contextlib.AbstractContextManager[None]:
    """Stubs what --stub names, inside the block.

    Each item is a package, a module in one, or NAME=VALUE for the stubs whose names end in NAME.
    A bad item is refused at this call, before anything is imported. `auto` is left to `AutoStubs`.
    """
    names = [each for each in packages if "=" not in each]
    given = given_values(packages)
    for name in names:
        if not all(map(str.isidentifier, name.split("."))):
            raise InputError(f"--stub {name!r}: name one package as `import` does, such as vllm_ascend._C.")
        if name in _NEEDED_PACKAGES:
            raise InputError(f"--stub {name}: the study itself needs {name}. Leave that out.")
    for name, text in given.items():
        if not (name and text and names):
            raise InputError(
                f"--stub {name}={text}: give a package, and then a value for one of its names, as in "
                "--stub vllm --stub PAD_SLOT_ID=-1."
            )
    return replacing([name for name in names if name != AUTO], lambda name: make_stub(name, given))
