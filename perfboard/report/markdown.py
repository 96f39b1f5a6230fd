"""Pieces of GitHub's Markdown in which users' text stays text.

A backslash stops markup, but not a mention, an issue number, a bare address or an emoji. A code span stops them all.
"""

import html
import re
from collections.abc import Sequence

from perfboard.report.escaping import one_line, visible

MAX_NAME = 300
MAX_SENTENCE = 1000

_PIECE = re.compile(r"`([^`]+)`([.,;:)]*)(?!\S)|(\S+?)([.,;:]*)(?!\S)")
_PLAIN_WORD = re.compile(r"(?!.*(?:www\.|gh-\d))\(?(?:[-+]?[^\W_]+(?:[-'.,/][^\W_]+)*%?|[→∞])\)?", re.IGNORECASE)


def code(text: str, limit: int = MAX_NAME) -> str:
    text = one_line(text, limit)
    ticks = "`" * (_most_backticks(text) + 1)
    space = " " if {text[:1], text[-1:]} & {"`", " "} else ""
    return f"{ticks}{space}{text}{space}{ticks}" if text.strip() else ""


def prose(text: str) -> str:
    """A sentence on one line. What it has in backticks, and any word that could be more than a word, is code."""

    def piece(match: re.Match[str]) -> str:
        if match[1]:
            return code(match[1], MAX_SENTENCE) + match[2]
        return (match[3] if _PLAIN_WORD.fullmatch(match[3]) else code(match[3])) + match[4]

    line = _PIECE.sub(piece, one_line(" ".join(text.split()), MAX_SENTENCE))
    return re.sub(r"^(\d+)([.)])(?!\S)", r"\1\\\2", line)  # or it would start a numbered list


def html_code(text: str) -> str:
    """For a summary, where Markdown is not read."""
    return f"<code>{html.escape(one_line(text, MAX_NAME))}</code>"


def fenced(lines: Sequence[str], language: str = "text") -> str:
    body = visible("\n".join(line if len(line) <= MAX_SENTENCE else f"{line[:MAX_SENTENCE]}…" for line in lines))
    fence = "`" * max(3, _most_backticks(body) + 1)
    return f"{fence}{language}\n{body}\n{fence}"


def folded(summary: str, blocks: Sequence[str]) -> str:
    return "\n\n".join([f"<details><summary>{summary}</summary>", *blocks, "</details>"])


def bullets(items: Sequence[str]) -> str:
    """An item may hold further blocks."""
    return "\n".join("- " + item.replace("\n", "\n  ") for item in items)


def table(headers: Sequence[str], rows: Sequence[Sequence[str]], numbers: Sequence[str]) -> str:
    """Of cells that are Markdown already, without the columns that are empty. `numbers` are aligned right."""
    columns = [
        (header, "--:" if header in numbers else "---", *cells)
        for header, *cells in zip(headers, *rows, strict=True)
        if any(cells)
    ]
    # A pipe ends a cell even inside a code span.
    lines = (" | ".join(cell.replace("|", "\\|") for cell in row) for row in zip(*columns, strict=True))
    return "\n".join(f"| {line} |" for line in lines)


def _most_backticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
