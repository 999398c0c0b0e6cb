"""What a toggle's author is shown: the toggles, the pieces, and a first file to edit."""

import textwrap

from variants.errors import InputError
from variants.family import Family
from variants.pieces import Piece, public_pieces
from variants.toggle import DIALECTS, Toggle, check_name

_FILE = '''\
"""The toggle {name}. See what it changes, then time it:

    ablate show {name} --diff baseline{flags}
    ablate run{flags}
"""

from variants import Toggle

# Each Jinja macro replaces the piece of the same name in the template, which is
#   {template}
# A macro can read workload, buffers, tile, dialect and cores, call any other piece, and call the piece that
# it replaces as inherited(...). A macro whose name starts with an underscore is your own helper.
{pieces}
SOURCE = """
{source}
"""

TOGGLE = Toggle(
    name="{name}",
    claim="{claim}",
    source=SOURCE,  # or ascend=... and cuda=..., where the dialects differ
    # The launch. Each of these can also be a function of a variants.Context.
    # tiles=[512, 256],  # the first that fits on chip is taken
    # options={{"num_warps": 8}},  # compile options
    # arguments={{"UNROLL": 4}},  # capitals are compile-time values
    # launch_grid=lambda context: (context.cores,),
    # layouts={{"{buffer}": {order}}},  # a buffer's axes, from outermost to innermost in memory
    #
    # Other toggles, and where this one applies.
    # requires=["{other}"],
    # excludes=["{other}"],
    # wins_over=["{other}"],  # needed when both replace the same thing
    # dialects=["ascend"],
)
'''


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


def toggle_source(family: Family, name: str, flags: str) -> str:
    """`flags` are those that load the file, for the commands in its docstring."""
    check_name(name, "ablate toggles new")
    if any(toggle.name.lower() == name.lower() for toggle in family.toggles):
        raise InputError(f"{family.name} already has a toggle {name!r}. Choose another name.")
    pieces = public_pieces(family)
    claim, source = _unchanged(family, pieces)
    listed = "The pieces: " + ", ".join(_call(piece.name, piece) for piece in pieces.values()) + "."
    buffer = next(iter(family.buffers(next(iter(family.workloads.values())))))
    return _FILE.format(
        name=name,
        flags=flags.replace("\\", "\\\\").replace('"', '\\"'),
        template=repr(family.origin.file if isinstance(family.template, str) else str(family.template)),
        pieces=textwrap.fill(listed, 110, initial_indent="# ", subsequent_indent="#   "),
        source=source.strip(),
        claim=claim,
        buffer=buffer.name,
        order=tuple(reversed(range(len(buffer.shape)))),
        other=family.toggles[0].name if family.toggles else "other",
    )


def _unchanged(family: Family, pieces: dict[str, Piece]) -> tuple[str, str]:
    taken = {name for toggle in family.toggles for name in public_pieces(toggle)}
    free = [piece for name, piece in pieces.items() if name not in taken][:1]
    macros = (
        f"{{% macro {_call(p.name, p)} %}}\n{{{{ {_call('inherited', p)} }}}}\n{{% endmacro %}}" for p in free
    )
    return "Changes nothing yet.", "".join(macros)


def _call(name: str, piece: Piece) -> str:
    return f"{name}({', '.join(piece.parameters)})"
