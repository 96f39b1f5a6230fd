"""Makes a Source of a file: decodes it, and finds its JSON among log lines."""

import json
import re
from pathlib import Path
from typing import Any

from perfboard.plugins.importers.interface import Hints, LineError, Source
from perfboard.results.json import to_jsonable
from perfboard.results.memory_budget import JsonCounts, MemoryBudget, TooLargeError
from perfboard.results.runfile import RunFileError, read_with_budget

MAX_DEPTH = 100
MAX_PREAMBLE = 1 << 20  # characters of log before the JSON, and after it
# At the start of a line, after `window.BENCHMARK_DATA =` or a terminal's codes. `[INFO]` and `[ 50%]` do not fit.
_START = re.compile(
    r"^(?:\x1b\[[\d;]{0,20}m|[ \t]){0,200}(?:(?:(?:var|let|const) )?[\w.]{1,80} ?= ?)?"
    r"(\{(?=\s{0,200}(?:[\"}]|\Z))|\[(?=\s{0,200}[\[\]{]))",
    re.MULTILINE,
)
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
_NESTING = {dict, list}
_MAX_TRIES = 1000  # each error counts the lines before it


def decode(path: Path, hints: Hints) -> Source:
    """Without its document."""
    (data, budget), notes = read_with_budget(path), []
    try:
        text = data.decode(encoding := json.detect_encoding(data))  # by a byte-order mark or by zeros, in any text
    except UnicodeDecodeError as error:
        if encoding != "utf-8":
            raise RunFileError(f"{path}: it is not valid {encoding} text: {error.reason}") from None
        text = data.decode("cp1252", errors="replace")
        notes.append("it is not UTF-8, so it was read as Windows-1252")
    return Source(path, text, hints, notes=notes, _budget=budget)


def find_json(source: Source) -> LineError | None:
    """Gives it its document. Returns what is wrong with that, which matters only if it is in no other format."""
    try:
        source.document = _document(source.text, source._budget)
    except LineError as error:
        return error
    return None


def starts_json(line: str) -> bool:
    return bool(_START.match(line))


def _document(text: str, budget: MemoryBudget) -> Any:
    """The longest; the others are log lines."""
    if not (first := _START.search(text, 0, MAX_PREAMBLE)):
        return None
    counts = JsonCounts.at_most(text)  # not exactly: a quote in a log line would hide the rest
    try:
        budget.require_counts(counts)
    except TooLargeError as error:
        raise LineError(_line(text, first.start()), str(error)) from None
    budget.spend(counts.cost)
    decoder = json.JSONDecoder(strict=False)  # older releases of Google Benchmark leave line breaks in their strings
    found: list[tuple[int, int, Any]] = []
    fault, end, limit = None, 0, MAX_PREAMBLE
    for _ in range(_MAX_TRIES):
        if not (opening := _START.search(text, end, limit)):
            break
        start = opening.start(1)
        try:
            document, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            fault, end = LineError(error.lineno, f"not valid JSON: {error.msg}"), error.pos + 1
            # A log line is short, and ends where it began.
            if "\n" in text[start : error.pos] or error.pos - start > max([200, *(size for size, _, _ in found)]):
                raise fault from None
        except (RecursionError, ValueError) as error:
            problem = _TOO_DEEP if isinstance(error, RecursionError) else "not valid JSON: a number is too long"
            raise LineError(_line(text, start), problem) from None
        else:
            found.append((end - start, start, document))
            limit = end + MAX_PREAMBLE
    if not found:
        if fault:
            raise fault
        return None
    _, start, document = max(found, key=lambda candidate: candidate[0])
    alike = [at for _, at, other in found if isinstance(other, dict) and other.keys() == _keys(document)]
    if len(alike) > 1:
        raise LineError(_line(text, alike[1]), "a second JSON document starts here; give each a file of its own")
    if is_too_deep(document):
        raise LineError(_line(text, start), _TOO_DEEP)
    return (
        to_jsonable(document) if re.search(r"\\u[dD][89a-fA-F]", text) else document
    )  # no store takes half a surrogate


def _keys(document: Any) -> set[str] | None:
    return set(document) if isinstance(document, dict) else None


def is_too_deep(document: Any, above: int = 0) -> bool:
    """`above` counts the levels that it lies within."""
    level = [document]
    for _ in range(MAX_DEPTH - above):
        inside = (node.values() if isinstance(node, dict) else node for node in level)
        level = [child for children in inside for child in children if type(child) in _NESTING]
    return bool(level)


def _line(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1
