"""Limits the memory that reading a file from outside may take.

A limit on its bytes is not enough. Gzip shrinks text up to a thousand times, and a parser then makes 64 bytes of the
three in `[],`. So a reader first counts what the text holds, which is quick, and pays for that from the file's budget.
"""

import json
from dataclasses import dataclass

# Estimates in bytes. They include what is later made of a value: a JSON object often becomes a result or a metric.
VALUE, ARRAY, OBJECT, RESULT = 64, 64, 600, 1000

LEAST, PER_STORED_BYTE, MOST = 256 << 20, 512, 4 << 30  # of a budget
MAX_CONTAINERS = 5_000_000  # objects and arrays
_WIDE_TEXT = 5  # for each byte: one emoji makes Python keep all of a text in 4 bytes a character
_PIECE = 1 << 20
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))


class TooLargeError(ValueError):
    """A file would take more memory than its budget has."""


@dataclass(frozen=True)
class JsonCounts:
    """How much a JSON text holds."""

    objects: int = 0
    arrays: int = 0
    commas: int = 0
    depth: int = 0

    @classmethod
    def at_most(cls, text: str | bytes) -> "JsonCounts":
        """Also counts the brackets and commas in strings, which is quicker and suits any text. It finds no depth."""
        if isinstance(text, str):
            return cls(text.count("{"), text.count("["), text.count(","))
        return cls(text.count(b"{"), text.count(b"["), text.count(b","))

    @classmethod
    def exactly(cls, text: str | bytes) -> "JsonCounts":
        """Leaves out what is in strings, so the JSON must start where the text does. Bytes must be UTF-8."""
        import numpy as np

        objects = arrays = commas = depth = deepest = 0
        is_in_string, backslash = False, b""
        for start in range(0, len(text), _PIECE):
            piece = text[start : start + _PIECE]
            data = backslash + (piece.encode(errors="replace") if isinstance(piece, str) else piece)
            data = data.replace(b"\\\\", b"")
            backslash = b"\\" if data.endswith(b"\\") else b""  # it escapes the start of the next piece
            if structure := data.replace(b'\\"', b"").translate(None, _NOT_STRUCTURE):
                marks = np.frombuffer(structure, np.uint8)
                in_string = np.logical_xor.accumulate(marks == ord('"')) ^ is_in_string
                outside, is_in_string = marks[~in_string].tobytes(), bool(in_string[-1])
                more = cls.at_most(outside)
                objects, arrays, commas = objects + more.objects, arrays + more.arrays, commas + more.commas
                steps = outside.translate(bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff"), b'",')
                depths = depth + np.cumsum(np.frombuffer(b"\x00" + steps, np.int8))
                depth, deepest = int(depths[-1]), max(deepest, int(depths.max()))
        return cls(objects, arrays, commas, deepest)

    @property
    def cost(self) -> int:
        return self.objects * OBJECT + self.arrays * ARRAY + (self.objects + self.arrays + self.commas) * VALUE


class MemoryBudget:
    """The memory that one file may still take. It grows with the file's size as stored or sent, gzipped or not."""

    def __init__(self, stored_bytes: int = MOST) -> None:
        self._left = self._whole = min(LEAST + PER_STORED_BYTE * stored_bytes, MOST)

    @property
    def spent(self) -> int:
        return self._whole - self._left

    def require(self, cost: int) -> None:
        """Raises TooLargeError unless that many bytes are left."""
        if cost > self._left:
            remedy = "split it" if self._whole == MOST else "split it, or unzip it if it is gzipped"
            raise TooLargeError(f"it holds too much to read in {self._whole >> 20} MiB of memory; {remedy}")

    def spend(self, cost: int) -> None:
        self.require(cost)
        self._left -= cost

    def require_text(self, data: bytes) -> None:
        """Checks that the data can be decoded. Plain ASCII always can, since a file's bytes are limited."""
        if not data.isascii() or b"\\u" in data:
            self.require(_WIDE_TEXT * len(data))

    def require_counts(self, counts: JsonCounts) -> None:
        if counts.objects + counts.arrays > MAX_CONTAINERS:
            raise TooLargeError(f"it has more than {MAX_CONTAINERS:,} objects and arrays; split it")
        self.require(counts.cost)

    def require_json(self, text: str | bytes) -> None:
        """Checks that a text which is one JSON document can be parsed. Few files need the exact count."""
        try:
            self.require_counts(JsonCounts.at_most(text))
        except TooLargeError:
            if isinstance(text, bytes) and not json.detect_encoding(text).startswith("utf-8"):
                raise
            self.require_counts(JsonCounts.exactly(text))
