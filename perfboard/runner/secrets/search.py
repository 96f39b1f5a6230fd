"""Finds known secrets in a text, also where they are escaped, encoded or cut short.

A *spelling* is one way to write a secret: as it is, escaped, URL-quoted or in base64. A *fragment* is any `FRAGMENT`
consecutive characters of a spelling, and all fragments are kept in one set. A stretch of text that overlapping
fragments cover is a candidate, and counts as a secret unless it consists of ordinary words. That search is linear in
the text, however many secrets there are. Spellings that are too short for it are looked for as whole words.
"""

import base64
import functools
import html
import json
import re
from collections.abc import Callable, Iterator, Mapping
from urllib.parse import quote, quote_plus

from perfboard.runner.secrets.credentials import Span, random_characters

FRAGMENT = 8  # the shortest piece of a secret that is recognised wherever it stands
# For speed, only every `_STRIDE`th position of a text is looked up at first, by the `_PROBE` characters that start
# there. Every fragment in the text contains one of these probes.
_PROBE = 5
_STRIDE = FRAGMENT - _PROBE + 1
_BESIDE_DOTS = range(FRAGMENT - 1, 3, -1)  # the lengths of the shorter pieces that are recognised beside "..."
_PHRASE = 16  # ordinary words count as a piece of a secret only from this length on
_SHORTEST = 6  # a shorter value is more likely a setting such as "true", and masking it would hide innocent text
_LONGEST_WORD = 10  # a secret of ordinary words is found only whole if it is at most this long

_WORD_BEFORE = re.compile(r"(?<=\w)(?<!\\[nrt])(?<!%[0-9A-F]{2})")
_WORD_AFTER = re.compile(r"\w")
_SHORTENING = re.compile(r"(?<=\S)\.\.\.(?=\S)")  # the dots that pytest puts in the middle of a long value
_ESCAPES: tuple[Callable[[str], str], ...] = (
    lambda text: repr(text)[1:-1],
    lambda text: repr(f'"{text}')[2:-1],  # inside a string that has both kinds of quotes
    lambda text: repr(_utf8(text))[2:-1],
    lambda text: text.encode("unicode_escape").decode(),  # in pytest's ids
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
)


class Search:
    """Finds secrets in texts. `secrets` maps each secret to its *label*, the text that is to replace it."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._long: dict[str, str] = {}  # spellings that are also found in part
        self._short: dict[str, str] = {}  # spellings that are found only as a whole word
        self._words: dict[str, str] = {}  # like `_short`, for secrets that could be any ordinary word or number
        for secret, label in secrets.items():
            is_ordinary = not random_characters(secret)
            is_word = is_ordinary and not (re.search(r"\d", secret) and re.search(r"[^\W\d_]", secret))
            if len(secret) < (FRAGMENT if is_word else _SHORTEST):
                continue
            kind = self._long
            if len(secret) < FRAGMENT or (is_ordinary and len(secret) <= _LONGEST_WORD):
                kind = self._words if is_word else self._short
            for spelling in _spellings(secret):
                has_no_fragment = kind is self._long and len(spelling) < FRAGMENT
                (self._short if has_no_fragment else kind).setdefault(spelling, label)
            self._long |= {encoded: label for encoded in _encode_base64(secret) if encoded not in self._long}
        self._fragments, self._probes = (
            {spelling[at : at + size] for spelling in self._long for at in range(len(spelling) - size + 1)}
            for size in (FRAGMENT, _PROBE)
        )
        cut = self._short | self._long
        self._heads = {spelling[:size]: label for spelling, label in cut.items() for size in _BESIDE_DOTS}
        self._tails = {spelling[-size:]: label for spelling, label in cut.items() for size in _BESIDE_DOTS}

    def find(self, text: str, with_words: bool) -> Iterator[tuple[Span, str]]:
        """Yields the start and end of each secret in the text, with its label. The spans may overlap.

        Short secrets that could be any ordinary word or number are included only if `with_words` is set.
        """
        for word, label in (self._short | self._words if with_words else self._short).items():
            for at in _occurrences(word, text):
                if not (_WORD_BEFORE.match(text, at) or _WORD_AFTER.match(text, at + len(word))):
                    yield (at, at + len(word)), label
        if not self._long:
            return
        label_of = functools.cache(self._label_of)
        for start, end in self._find_candidates(text):
            is_cut = bool(_SHORTENING.match(text, end) or (start > 3 and _SHORTENING.match(text, start - 3)))
            if found := label_of(piece := text[start:end], is_cut):
                yield (end - len(piece.lstrip()), start + len(piece.rstrip())), found  # keeps the line breaks
        yield from self._find_beside_dots(text)

    def _find_candidates(self, text: str) -> Iterator[Span]:
        """Yields each longest stretch that overlapping fragments cover."""
        start = end = 0
        probes, fragments = self._probes, self._fragments
        for probe in (at for at in range(0, len(text), _STRIDE) if text[at : at + _PROBE] in probes):
            for at in range(max(probe - _STRIDE + 1, 0), probe + 1):
                if text[at : at + FRAGMENT] in fragments:
                    if at >= end:
                        yield from [(start, end)] if end else ()
                        start = at
                    end = at + FRAGMENT
        yield from [(start, end)] if end else ()

    def _label_of(self, piece: str, is_cut: bool) -> str | None:
        """Returns the label of the secret that a candidate belongs to, or None if they only share ordinary words.

        `is_cut` says that the candidate touches a "..." with which pytest has shortened a value.
        """
        if whole := [spelling for spelling in self._long if spelling in piece]:
            return self._long[max(whole, key=len)]
        holders = [spelling for spelling in self._long if piece in spelling]
        is_most = len(piece.strip()) >= _PHRASE and any(4 * len(piece) >= 3 * len(spelling) for spelling in holders)
        if (is_cut and not piece.isspace()) or is_most or random_characters(piece) >= FRAGMENT:
            return self._long[next(spelling for spelling in holders or self._long if piece[:FRAGMENT] in spelling)]
        return None

    def _find_beside_dots(self, text: str) -> Iterator[tuple[Span, str]]:
        """Yields the start of a secret before "...", and the end of one after it."""
        for at in _occurrences("...", text):
            is_cut = _SHORTENING.match(text, at)
            for size in _BESIDE_DOTS:
                for start, known in (max(at - size, 0), self._heads), (at + 3, self._tails):
                    if (piece := text[start : start + size]) in known and (is_cut or random_characters(piece)):
                        yield (start, start + len(piece)), known[piece]


def _occurrences(part: str, text: str) -> Iterator[int]:
    return (found.start() for found in re.finditer(re.escape(part), text))


def _spellings(secret: str) -> list[str]:
    """Returns the ways in which a secret may be written. It may be escaped twice, as in the repr of some JSON."""
    once = dict.fromkeys([secret, *(escape(secret) for escape in _ESCAPES)])
    twice = [escape(spelling) for spelling in once for escape in _ESCAPES]
    quoted = quote(_utf8(secret)), quote(_utf8(secret), safe=""), quote_plus(_utf8(secret))
    return list(dict.fromkeys([*once, *twice, *quoted, html.escape(secret), secret.replace("/", r"\/")]))


def _encode_base64(secret: str) -> Iterator[str]:
    """Yields a secret's base64 encodings, which depend on its offset modulo 3 in the encoded text.

    The byte before it is taken to be a colon, as in HTTP's basic authentication.
    """
    for before in b"", b":", b" :":
        for encode in base64.b64encode, base64.urlsafe_b64encode:
            yield encode(before + _utf8(secret)).decode()[len(before) :]


def _utf8(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # a variable with undecodable bytes has surrogates
