"""Keeps users' text as text in a terminal, a CI log and a spreadsheet."""

import re

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "'")


def escape_for_terminal(text: str) -> str:
    """Control characters in a name or a commit message must not steer the terminal."""
    return escape_ci_commands(escape_controls(text))


def escape_controls(text: str) -> str:
    """Spells out what is no text or would reorder it. Tabs and line feeds stay."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str, limit: int) -> str:
    """Of about `limit` characters at most. The middle goes, since names differ at their ends."""
    if len(text) > limit:
        text = f"{text[: limit // 2]}…{text[-limit // 2 :]}"
    return escape_controls(text).replace("\n", "\\n").replace("\t", "\\t")


def escape_ci_commands(text: str) -> str:
    """GitHub's runner obeys a line that starts with `::`, after any spaces, or that has `##[` anywhere."""
    return re.sub(r"(?m)^([^\S\n]*)::", r"\1\\::", text).replace("##[", "##\\[")


def escape_formula(text: str) -> str:
    """An apostrophe in front stops a spreadsheet from running a cell as a formula, and can be taken off again."""
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text


def unescape_formula(cell: str) -> str:
    """Undoes `escape_formula`."""
    return cell[1:] if cell.startswith("'") and cell[1:].lstrip(" ").startswith(_FORMULA_STARTS) else cell
