"""Makes users' text safe to print."""

from resident import _native


def printable_line(text: str) -> str:
    """Joins the lines of `text`, and escapes the characters that could disguise it."""
    return _native.printable(" ".join(text.splitlines()).encode(errors="backslashreplace"))
