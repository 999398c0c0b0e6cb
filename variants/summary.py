"""A toggle's reach, in words."""

from variants.pieces import public_pieces
from variants.toggle import DIALECTS, Toggle


def describe(toggle: Toggle) -> list[str]:
    launch = [part for part in ("tiles", "launch_grid", "arguments", "options") if getattr(toggle, part)]
    lists = {
        "Only for": toggle.dialects if len(toggle.dialects) < len(DIALECTS) else (),
        "Requires": toggle.requires,
        "Excludes": toggle.excludes,
        "Replaces": [*public_pieces(toggle), *launch],
        "The caller must change the layout of": toggle.layouts,
        "Wins over": toggle.wins_over,
        "Also timed as": [f"{variation.name} ({variation.about})" for variation in toggle.variations],
    }
    return [f"{label}: {', '.join(names)}" for label, names in lists.items() if names]
