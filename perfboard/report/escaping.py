"""Escapes users' text, so that a terminal, a CI runner or a spreadsheet shows it and does not obey it."""

import re

# Control characters but tab and line feed, line separators, bidirectional overrides, surrogates and non-characters.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "'")


def escape_for_terminal(text: str) -> str:
    """Escapes control characters and CI commands, as may be in a benchmark's name or a commit message."""
    return escape_ci_commands(escape_controls(text))


def escape_controls(text: str) -> str:
    """Spells out, as Python does, the characters that are not text or would reorder it. Tabs and line feeds stay."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str, limit: int) -> str:
    """Returns escaped text on one line, cut to about `limit` characters.

    The middle is what is cut out, since similar names differ at their ends.
    """
    if len(text) > limit:
        text = f"{text[: limit // 2]}…{text[-limit // 2 :]}"
    return escape_controls(text).replace("\n", "\\n").replace("\t", "\\t")


def escape_ci_commands(text: str) -> str:
    """Defuses what GitHub's runner would obey: a line that starts with `::` after any spaces, or has `##[` anywhere."""
    return re.sub(r"(?m)^([^\S\n]*)::", r"\1\\::", text).replace("##[", "##\\[")


def escape_formula(text: str) -> str:
    """Puts an apostrophe in front of text that a spreadsheet would run as a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text


def unescape_formula(cell: str) -> str:
    """Undoes `escape_formula`."""
    return cell[1:] if cell.startswith("'") and cell[1:].lstrip(" ").startswith(_FORMULA_STARTS) else cell
