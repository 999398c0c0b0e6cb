"""Attribution, figures and tables from plain tables of times. The notebook functions load on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from analysis.errors import AnalysisError
    from analysis.notebook import cells, effects, factors, plot, tidy
    from analysis.results import ToggleInfo

__all__ = ["AnalysisError", "ToggleInfo", "cells", "effects", "factors", "plot", "tidy"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module("analysis.notebook"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
