"""Keeps users' text as text in a terminal and in a spreadsheet."""

import re

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "'")


def printable(text: str) -> str:
    """Control characters in a name or a commit message must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def inert_cell(text: str) -> str:
    """An apostrophe in front stops a spreadsheet from running a cell as a formula, and can be taken off again."""
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text
