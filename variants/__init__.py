"""Kernel families and toggles, and the conv1d operator that is generated from them."""

import importlib
from typing import TYPE_CHECKING, Any

from variants.errors import AblationError

if TYPE_CHECKING:
    from variants.conv1d.api import causal_conv1d_update
    from variants.conv1d.reference import causal_conv1d_update_reference
    from variants.family.definition import Family
    from variants.family.toggle import Context, Toggle, Variation
    from variants.plan import Buffer

# Imported on first use, so that the command line starts without torch.
_MODULE_OF = {
    "causal_conv1d_update": "conv1d.api",
    "causal_conv1d_update_reference": "conv1d.reference",
    "Family": "family.definition",
    "Buffer": "plan",
    "Context": "family.toggle",
    "Toggle": "family.toggle",
    "Variation": "family.toggle",
}
__all__ = [
    "AblationError",
    "Buffer",
    "Context",
    "Family",
    "Toggle",
    "Variation",
    "causal_conv1d_update",
    "causal_conv1d_update_reference",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
    return value
