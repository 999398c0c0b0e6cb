"""What a toggle's author is shown: the toggles, the pieces, and a first file to edit."""

import contextlib
import re
import textwrap

from variants.errors import DefinitionError, InputError
from variants.family.definition import Family
from variants.family.pieces import ADDITIVE, Piece, public_pieces
from variants.family.planning import Machine, candidate_plans
from variants.family.pruning import reads_and_sets
from variants.family.render import written_pieces
from variants.family.toggle import DIALECTS, Context, Toggle, check_name
from variants.plan import Dialect

_ANY_CORES = 48  # planning needs a number, and it does not change what a piece reads or sets
_WIDTH = 100
_EXAMPLE = "For example:"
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
# The pieces are listed at the end of this file.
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

# The pieces, with the kernel's variables that each may read and must set:
{pieces}
'''


def describe(toggle: Toggle) -> list[str]:
    launch = [part for part in ("tiles", "launch_grid", "arguments", "options") if getattr(toggle, part)]
    lists = {
        "Only for": toggle.dialects if len(toggle.dialects) < len(DIALECTS) else (),
        "Requires": toggle.requires,
        "Excludes": toggle.excludes,
        "Adds": [name for name in public_pieces(toggle) if name in ADDITIVE],
        "Replaces": [name for name in (*public_pieces(toggle), *launch) if name not in ADDITIVE],
        "The caller must change the layout of": toggle.layouts,
        "Wins over": toggle.wins_over,
        "Also timed as": [f"{variation.name} ({variation.about})" for variation in toggle.variations],
    }
    return [f"{label}: {', '.join(names)}" for label, names in lists.items() if names]


def describe_pieces(family: Family, indent: str) -> str:
    """Lists the pieces with their comments, and adds what each reads and sets if its comment does not."""
    uses = _baseline_uses(family, "ascend") or _baseline_uses(family, "cuda")
    pieces = public_pieces(family)
    words = {f"{name}()": "Every toggle's are kept." for name in ADDITIVE if name not in pieces}
    for name, piece in pieces.items():
        comment = piece.comment.partition(_EXAMPLE)[0].strip()
        stated = name in ADDITIVE or re.search(r"\b(Reads|Sets|An expression)\b", comment)
        words[_call(name, piece)] = comment if stated else f"{comment} {uses.get(name, '')}".strip()
    return "\n".join(
        textwrap.fill(
            f"{call}  {text}".strip(), _WIDTH, initial_indent=indent, subsequent_indent=indent + "    "
        )
        for call, text in words.items()
    )


def toggle_source(family: Family, name: str, flags: str) -> str:
    """The text of a new toggle's file. `flags` load that file, in the commands of its docstring."""
    check_name(name, "ablate toggles new")
    if any(toggle.name.lower() == name.lower() for toggle in family.toggles):
        raise InputError(f"{family.name} already has a toggle {name!r}. Choose another name.")
    claim, source = _starter_macro(family)
    buffer = next(iter(family.buffers(next(iter(family.workloads.values())))))
    return _FILE.format(
        name=name,
        flags=_escaped(flags),
        template=repr(family.origin.file if isinstance(family.template, str) else str(family.template)),
        pieces=describe_pieces(family, "#   "),
        source=_escaped(source),
        claim=claim,
        buffer=_escaped(buffer.name),
        order=tuple(reversed(range(len(buffer.shape)))),
        other=family.toggles[0].name if family.toggles else "other",
    )


def _starter_macro(family: Family) -> tuple[str, str]:
    """A claim and a macro for a new toggle's file.

    The macro is for a piece that no toggle replaces. Its body is the template's example, if there is one.
    """
    taken = {*ADDITIVE, *(name for toggle in family.toggles for name in public_pieces(toggle))}
    free = [piece for name, piece in public_pieces(family).items() if name not in taken]
    if not free:
        return "Changes nothing yet.", ""
    piece = max(free, key=lambda piece: _EXAMPLE in piece.comment)
    example = piece.comment.partition(_EXAMPLE)[2].strip()
    body = example or f"{{{{ {_call('inherited', piece)} }}}}"
    claim = f"Write {piece.name} another way." if example else "Changes nothing yet."
    return claim, f"{{% macro {_call(piece.name, piece)} %}}\n{body}\n{{% endmacro %}}"


def _baseline_uses(family: Family, dialect: Dialect) -> dict[str, str]:
    """For each piece, a sentence on the kernel's variables that it reads and sets in the baseline."""
    workload = next(iter(family.workloads.values()))
    try:
        plan = next(candidate_plans(family, workload, (), Machine(dialect, _ANY_CORES)))
    except DefinitionError:  # the family may be written for the other dialect only
        return {}
    context = Context(workload, dialect, _ANY_CORES, {b.name: b for b in plan.buffers}, plan.tile or 0)
    _, variables = reads_and_sets(plan.source)
    uses = {}
    for piece, code in reversed(written_pieces([family], context)):
        with contextlib.suppress(SyntaxError):  # a part of a statement
            reads, sets = ([name for name in names if name in variables] for names in reads_and_sets(code))
            uses[piece.name] = f"Reads {', '.join(reads) or 'nothing'}. Sets {', '.join(sets) or 'nothing'}."
    return uses


def _call(name: str, piece: Piece) -> str:
    return f"{name}({', '.join(piece.parameters)})"


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"')
