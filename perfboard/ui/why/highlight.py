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

from perfboard.analysis.why.text_diff import diff_blocks
from perfboard.results.programs.artifacts import GRAPH_PREFIX, LOOP_LISTINGS

MAX_COLUMNS = 1000  # a longer line is shown whole but plain: some lexers are quadratic
MIN_SHARED = 0.3  # two lines must share this fraction of their characters, or marks would cover nearly everything

Span = tuple[int, int]  # the first column, and the one after the last

_WORD = re.compile(r"\w+|\s+|.")
_CLASSES = {  # the CSS class for each kind of token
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
    """Splits the text of perfboard's graphs and loop nests into tokens."""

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
    """Returns the lexer for an artifact, or None. A user's artifact goes by its extension, or by a language's name."""
    if name.startswith(GRAPH_PREFIX) or name in LOOP_LISTINGS:
        return _CompilerLexer()
    try:
        if "." in name:
            return lexers.get_lexer_for_filename(name)
        return lexers.get_lexer_by_name(_LANGUAGES.get(name, name))
    except ClassNotFound:
        return None


def changed_words(old: str, new: str) -> tuple[list[Span], list[Span]]:
    """Returns the spans of columns in which two lines differ, for each side. Returns none if they share too little."""
    if max(len(old), len(new)) > MAX_COLUMNS:
        return [], []
    words = _WORD.findall(old), _WORD.findall(new)
    # The column at which each word starts.
    ours, theirs = ([0, *itertools.accumulate(map(len, side))] for side in words)
    changes = [(a, b) for a, b, same in diff_blocks(*words) if not same]
    removed = [(ours[a.start], ours[a.stop]) for a, _ in changes if a]
    added = [(theirs[b.start], theirs[b.stop]) for _, b in changes if b]
    marked = sum(stop - start for start, stop in removed + added)
    return (removed, added) if marked <= (1 - MIN_SHARED) * (len(old) + len(new)) else ([], [])


def highlight_line(line: str, lexer: Lexer | None, marks: Sequence[Span] = ()) -> Markup:
    """Returns a line as HTML, coloured by the lexer and with the spans in `marks` highlighted."""
    kinds = _character_classes(line, lexer)
    edges = [0, *itertools.chain(*marks), len(line)]
    pieces = ("".join(_colour_span(line, kinds, start, stop)) for start, stop in itertools.pairwise(edges))
    return Markup("".join(f"<mark>{piece}</mark>" if k % 2 else piece for k, piece in enumerate(pieces)))


def _character_classes(line: str, lexer: Lexer | None) -> list[str]:
    """Returns each character's CSS class. The text shown is never the lexer's output, so none of it can be lost."""
    if lexer is None or len(line) > MAX_COLUMNS:
        return []
    kinds: list[str] = []
    for _, kind, text in lexer.get_tokens_unprocessed(line + "\n"):
        kinds += [_class_of(kind)] * len(text)
    return kinds if len(kinds) >= len(line) else []


@functools.cache
def _class_of(kind: Any) -> str:
    return next((name for general, name in _CLASSES.items() if kind in general), "")


def _colour_span(line: str, kinds: list[str], start: int, stop: int) -> Iterator[str]:
    if not kinds:
        yield escape(line[start:stop], quote=False)
    for kind, run in itertools.groupby(kinds[start:stop]):
        end = start + len(list(run))
        text = escape(line[start:end], quote=False)
        start = end
        yield f'<i class="{kind}">{text}</i>' if kind else text
