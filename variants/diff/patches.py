"""Unified diffs: to show, and for `git apply`."""

import difflib
import io
import tokenize


def unified(path: str, old: str | None, new: str | None, context: int = 3) -> str:
    """None is a file that does not exist."""
    names = "/dev/null" if old is None else f"a/{path}", "/dev/null" if new is None else f"b/{path}"
    before, after = (io.StringIO(text or "").readlines() for text in (old, new))
    rows = difflib.unified_diff(before, after, *names, n=context)
    return "".join(row if row.endswith("\n") else f"{row}\n\\ No newline at end of file\n" for row in rows)


def patch(path: str, saved: bytes | None, text: str | None) -> bytes:
    """Turns a file as it is saved into this text, and keeps its encoding and line endings."""
    old = None if saved is None else saved.decode(errors="surrogateescape")
    if text is not None and saved:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(saved).readline)
        text = text.replace("\n", "\r\n") if b"\r\n" in saved else text
        text = text.encode(encoding, "backslashreplace").decode(errors="surrogateescape")
    if old == text:
        return b""
    header = f"diff --git a/{path} b/{path}\n"
    if old is None or text is None:  # of an empty file, this is all that there is to say
        header += f"{'new' if old is None else 'deleted'} file mode 100644\n"
    return (header + unified(path, old, text)).encode(errors="surrogateescape")
