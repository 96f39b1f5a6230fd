"""Colours a line of a listing, and marks the words in which it differs from its counterpart."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from html import escape
from typing import Any, ClassVar

from markupsafe import Markup
from pygments import lexers, token
from pygments.lexer import Lexer, RegexLexer
from pygments.util import ClassNotFound

from perfboard.analysis.why.text_diff import stretches

MAX_COLUMNS = 1000  # a longer line is shown whole but plain: some lexers are quadratic
MIN_SHARED = 0.3  # of two lines' characters; with less in common, marks would cover nearly everything

Span = tuple[int, int]

_WORD = re.compile(r"\w+|\s+|.")
_CLASSES = {
    token.Comment: "c",
    token.Keyword.Type: "t",
    token.Keyword: "k",
    token.Operator.Word: "k",
    token.Name.Function: "f",
    token.Name.Decorator: "f",
    token.Name.Tag: "f",
    token.Name.Builtin: "t",
    token.Name.Label: "t",
    token.Name.Attribute: "t",
    token.String: "s",
    token.Number: "n",
}


class _CompilerLexer(RegexLexer):
    """The graphs and the loop nests."""

    tokens: ClassVar[dict[str, Any]] = {
        "root": [
            (r"#.*", token.Comment),
            (r'"(?:[^"\\]|\\.)*"', token.String),
            (
                r"\b(input|output|symbol|schedule|for|parallel|vector|unrolled|reducing|reduce|scratch|if|else|and)\b",
                token.Keyword,
            ),
            (r"\b(b?f16|f32|f64|[iu](8|16|32|64)|bool)(?![\w+]| [<*+])", token.Keyword.Type),
            (r"[^\W\d]\w*(?=\()", token.Name.Function),
            (r"\d[\d.]*(e[-+]?\d+)?", token.Number),
            (r"\w+|\s+|.", token.Text),
        ]
    }


_LANGUAGES = {"triton": "python", "ptx": "ptx", "assembly": "nasm", "amdgcn": "gas", "llvm": "llvm"}


@functools.lru_cache(maxsize=256)
def lexer_for(name: str) -> Lexer | None:
    """A user's artifact is known by its extension, such as `query.sql`, or else by being named for a language."""
    if name.startswith("graph/") or name in ("steps", "loops", "schedule"):
        return _CompilerLexer()
    try:
        return (
            lexers.get_lexer_for_filename(name) if "." in name else lexers.get_lexer_by_name(_LANGUAGES.get(name, name))
        )
    except ClassNotFound:
        return None


def changed_words(old: str, new: str) -> tuple[list[Span], list[Span]]:
    """The columns to mark on each side."""
    if max(len(old), len(new)) > MAX_COLUMNS:
        return [], []
    words = _WORD.findall(old), _WORD.findall(new)
    ours, theirs = ([0, *itertools.accumulate(map(len, side))] for side in words)
    changes = [(a, b) for a, b, same in stretches(*words) if not same]
    removed = [(ours[a.start], ours[a.stop]) for a, _ in changes if a]
    added = [(theirs[b.start], theirs[b.stop]) for _, b in changes if b]
    marked = sum(stop - start for start, stop in removed + added)
    return (removed, added) if marked <= (1 - MIN_SHARED) * (len(old) + len(new)) else ([], [])


def highlight_line(line: str, lexer: Lexer | None, marks: Sequence[Span] = ()) -> Markup:
    kinds = _kinds(line, lexer)
    edges = [0, *itertools.chain(*marks), len(line)]
    pieces = ("".join(_coloured(line, kinds, start, stop)) for start, stop in itertools.pairwise(edges))
    return Markup("".join(f"<mark>{piece}</mark>" if k % 2 else piece for k, piece in enumerate(pieces)))


def _kinds(line: str, lexer: Lexer | None) -> list[str]:
    """The class of each character. The text itself never passes through the lexer, so none of it can be lost."""
    if lexer is None or len(line) > MAX_COLUMNS:
        return []
    kinds: list[str] = []
    for _, kind, text in lexer.get_tokens_unprocessed(line + "\n"):
        kinds += [_class_of(kind)] * len(text)
    return kinds if len(kinds) >= len(line) else []


@functools.cache
def _class_of(kind: Any) -> str:
    return next((name for general, name in _CLASSES.items() if kind in general), "")


def _coloured(line: str, kinds: list[str], start: int, stop: int) -> Iterator[str]:
    if not kinds:
        yield escape(line[start:stop], quote=False)
    for kind, run in itertools.groupby(kinds[start:stop]):
        end = start + len(list(run))
        text = escape(line[start:end], quote=False)
        start = end
        yield f'<i class="{kind}">{text}</i>' if kind else text
