"""Unified diffs: to show, and for `git apply`."""

import base64
import difflib
import hashlib
import io
import zlib

from variants.diff.saved import Saved

_BYTES_IN_A_ROW = 52  # of a binary patch


def unified(path: str, old: str | None, new: str | None, context: int = 3) -> str:
    """A text of None means that the file does not exist in that version."""
    names = "/dev/null" if old is None else f"a/{path}", "/dev/null" if new is None else f"b/{path}"
    before, after = (io.StringIO(text or "").readlines() for text in (old, new))
    rows = difflib.unified_diff(before, after, *names, n=context)
    return "".join(row if row.endswith("\n") else f"{row}\n\\ No newline at end of file\n" for row in rows)


def patch(path: str, before: Saved | None, after: Saved | None) -> bytes:
    if before == after:
        return b""
    text = f"diff --git a/{path} b/{path}\n"
    if before and after:
        text += f"old mode {before.mode}\nnew mode {after.mode}\n" if before.mode != after.mode else ""
    elif only := before or after:  # of an empty file, this is all that there is to say
        text += f"{'new' if after else 'deleted'} file mode {only.mode}\n"
    if any(b"\0" in each.data for each in (before, after) if each):
        text += _binary(before, after)
    else:
        old, new = (each.data.decode(errors="surrogateescape") if each else None for each in (before, after))
        text += unified(path, old, new)
    return text.encode(errors="surrogateescape")


def _binary(before: Saved | None, after: Saved | None) -> str:
    """The whole new file, deflated, in rows of base 85 that each begin with a letter for their length."""
    data = after.data if after else b""
    packed, rows = zlib.compress(data), []
    for start in range(0, len(packed), _BYTES_IN_A_ROW):
        part = packed[start : start + _BYTES_IN_A_ROW]
        letter = chr(ord("A") + len(part) - 1 if len(part) <= 26 else ord("a") + len(part) - 27)
        rows.append(f"{letter}{base64.b85encode(part, pad=True).decode()}\n")
    return f"index {_blob(before)}..{_blob(after)}\nGIT binary patch\nliteral {len(data)}\n{''.join(rows)}\n"


def _blob(saved: Saved | None) -> str:
    if not saved:
        return "0" * 40
    return hashlib.sha1(b"blob %d\0%b" % (len(saved.data), saved.data), usedforsecurity=False).hexdigest()
