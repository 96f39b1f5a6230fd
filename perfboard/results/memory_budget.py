"""Limits the memory that reading an untrusted file may take.

A limit on the file's size is not enough. Gzip shrinks text up to a thousand times, and a parser then turns the three
bytes `[],` into 64. So a reader first counts the objects, arrays and values in the text, which is quick, and checks
their estimated cost against the file's budget.
"""

import json
from dataclasses import dataclass

# Estimates in bytes. They include what is later made of a value: a JSON object often becomes a result or a metric.
VALUE, ARRAY, OBJECT, RESULT = 64, 64, 600, 1000

MIN_BUDGET, PER_STORED_BYTE, MAX_BUDGET = 256 << 20, 512, 4 << 30  # bytes
MAX_CONTAINERS = 5_000_000  # objects and arrays
_WIDE_TEXT_FACTOR = 5  # one emoji makes Python keep a whole text in 4 bytes a character
_CHUNK = 1 << 20
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))


class TooLargeError(ValueError):
    """Says that a file would take more memory than its budget allows."""


@dataclass(frozen=True)
class JsonCounts:
    """Holds the numbers of objects, arrays and commas in a JSON text, and its deepest nesting."""

    objects: int = 0
    arrays: int = 0
    commas: int = 0
    depth: int = 0

    @classmethod
    def at_most(cls, text: str | bytes) -> "JsonCounts":
        """Returns upper bounds, by counting the brackets and commas inside strings too. It leaves `depth` at 0.

        This is quicker than `exactly`, and suits any text.
        """
        if isinstance(text, str):
            return cls(text.count("{"), text.count("["), text.count(","))
        return cls(text.count(b"{"), text.count(b"["), text.count(b","))

    @classmethod
    def exactly(cls, text: str | bytes) -> "JsonCounts":
        """Counts only what is outside strings, so the JSON must start where the text does. Bytes must be UTF-8.

        For example, `{"a,[": [1, {}]}` has 2 objects, 1 array, 1 comma and a depth of 3.
        """
        import numpy as np

        objects = arrays = commas = depth = deepest = 0
        is_in_string, backslash = False, b""
        for start in range(0, len(text), _CHUNK):
            chunk = text[start : start + _CHUNK]
            data = backslash + (chunk.encode(errors="replace") if isinstance(chunk, str) else chunk)
            data = data.replace(b"\\\\", b"")
            backslash = b"\\" if data.endswith(b"\\") else b""  # it escapes the start of the next chunk
            # With the escapes gone, every quote opens or closes a string, so a running XOR finds what is inside one.
            if structure := data.replace(b'\\"', b"").translate(None, _NOT_STRUCTURE):
                marks = np.frombuffer(structure, np.uint8)
                in_string = np.logical_xor.accumulate(marks == ord('"')) ^ is_in_string
                outside, is_in_string = marks[~in_string].tobytes(), bool(in_string[-1])
                more = cls.at_most(outside)
                objects, arrays, commas = objects + more.objects, arrays + more.arrays, commas + more.commas
                # An opening bracket becomes +1 and a closing one -1, whose running sum is the depth.
                steps = outside.translate(bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff"), b'",')
                depths = depth + np.cumsum(np.frombuffer(b"\x00" + steps, np.int8))
                depth, deepest = int(depths[-1]), max(deepest, int(depths.max()))
        return cls(objects, arrays, commas, deepest)

    @property
    def cost(self) -> int:
        """Returns the estimated bytes of memory that the parsed text takes."""
        return self.objects * OBJECT + self.arrays * ARRAY + (self.objects + self.arrays + self.commas) * VALUE


class MemoryBudget:
    """Tracks the memory that one file may still take. The budget grows with the file's size as stored or sent."""

    def __init__(self, stored_bytes: int = MAX_BUDGET) -> None:
        self._left = self._total = min(MIN_BUDGET + PER_STORED_BYTE * stored_bytes, MAX_BUDGET)

    @property
    def spent(self) -> int:
        return self._total - self._left

    def require(self, cost: int) -> None:
        """Raises TooLargeError unless that many bytes are left."""
        if cost > self._left:
            remedy = "split it" if self._total == MAX_BUDGET else "split it, or unzip it if it is gzipped"
            raise TooLargeError(f"it holds too much to read in {self._total >> 20} MiB of memory; {remedy}")

    def spend(self, cost: int) -> None:
        """Takes that many bytes from the budget, or raises TooLargeError."""
        self.require(cost)
        self._left -= cost

    def require_text(self, data: bytes) -> None:
        """Checks that there is memory to decode the data. For plain ASCII there is, since a file's size is limited."""
        if not data.isascii() or b"\\u" in data:
            self.require(_WIDE_TEXT_FACTOR * len(data))

    def require_counts(self, counts: JsonCounts) -> None:
        if counts.objects + counts.arrays > MAX_CONTAINERS:
            raise TooLargeError(f"it has more than {MAX_CONTAINERS:,} objects and arrays; split it")
        self.require(counts.cost)

    def require_json(self, text: str | bytes) -> None:
        """Checks that there is memory to parse one JSON document. Few files need the exact count."""
        try:
            self.require_counts(JsonCounts.at_most(text))
        except TooLargeError:
            if isinstance(text, bytes) and not json.detect_encoding(text).startswith("utf-8"):
                raise
            self.require_counts(JsonCounts.exactly(text))
