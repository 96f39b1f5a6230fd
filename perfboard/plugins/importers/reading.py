"""Reads a result file: decodes it, finds any JSON among its log lines, and hands it to the importer that knows it.

Command benchmarks use this while recording, where only pytest may be installed, so it needs no other package. Each step
counts the memory that it needs against the file's `MemoryBudget`, so that an oversized file is refused.
"""

import contextlib
import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from perfboard.plugins.importers.formats import plain_json
from perfboard.plugins.importers.interface import Hints, LazyResults, LineError, Reading, Source
from perfboard.plugins.registry import RegistryEntry, registry
from perfboard.results import Machine, Metric, Result
from perfboard.results.json import to_jsonable
from perfboard.results.memory_budget import JsonCounts, MemoryBudget, TooLargeError
from perfboard.results.run import Run
from perfboard.results.runfile import (
    RunFileError,
    looks_like_run,
    read_with_budget,
    report_memory_errors,
    try_parse_run,
)

# The errors that an importer raises for a field that is missing or of the wrong type.
FORMAT_ERRORS = ValueError, LookupError, TypeError, AttributeError, ArithmeticError
_COPIES_OF_A_NAME = 8  # how often storing and analysing copy a benchmark's or metric's name
_ABOVE_PARAMS = 3  # in a run file, this many levels of JSON enclose the results' parameters
_READING_TYPES = {"commit": str | None, "date": datetime | None, "started": datetime | None, "machine": Machine | None}
_READING_TYPES |= {"branch": str | None}

MAX_DEPTH = 100
MAX_PREAMBLE = 1 << 20  # characters of log before the JSON, and after it
# JSON starts a line, perhaps after `window.BENCHMARK_DATA =` or colour codes. `[INFO]` and `[ 50%]` do not match.
_JSON_START = re.compile(
    r"^(?:\x1b\[[\d;]{0,20}m|[ \t]){0,200}(?:(?:(?:var|let|const) )?[\w.]{1,80} ?= ?)?"
    r"(\{(?=\s{0,200}(?:[\"}]|\Z))|\[(?=\s{0,200}[\[\]{]))",
    re.MULTILINE,
)
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
_NESTING = {dict, list}
_MAX_TRIES = 1000  # limited, since each JSON error takes time to count the lines before it


class UnknownFormatError(RunFileError):
    """Reports a file that no importer recognises."""

    def __init__(self, source: Source) -> None:
        names = ", ".join(entry.name for entry in registry().usable("importers"))
        problem = f"it is in none of these formats: {names}. The least is {plain_json.SMALLEST_EXAMPLE}"
        super().__init__(f"{source.path}: {'it is empty' if not source.text.strip() else problem}")
        # Valid JSON or a script is some other kind of file, and not a damaged result file.
        self.is_other_file = source.document is not None or source.path.suffix == ".js"


@dataclass(frozen=True)
class ResultFile:
    """Holds a file that has been read. `format` is the name under which its importer is registered."""

    source: Source
    format: str
    runs: list[Reading | Run]


def read_file(path: Path, hints: Hints) -> ResultFile:
    """Reads a result file of any known format. Raises RunFileError, which names the file and the cause."""
    with report_memory_errors(path):
        file = _parse(load_source(path, hints))
        loaded = (result for run in file.runs if not isinstance(run.results, LazyResults) for result in run.results)
        length = sum(len(result.benchmark) + sum(len(metric.name) for metric in result.metrics) for result in loaded)
        file.source._budget.spend(_COPIES_OF_A_NAME * length)
    return file


def _parse(source: Source) -> ResultFile:
    """Reads a valid run file directly, which is quickest, and anything else through the importers."""
    path = source.path
    if looks_like_run(source.verbatim):
        source._budget.require_json(source.verbatim)
    run = try_parse_run(source.verbatim)
    if run and not is_too_deep([result.params for result in run.results], _ABOVE_PARAMS):
        return ResultFile(source, "run-file", [run])
    fault = find_json(source)
    # A plugin may print, and our own output may be JSON.
    with contextlib.redirect_stdout(sys.stderr):
        entry = next((entry for entry in registry().usable("importers") if _recognises(entry, source)), None)
        if entry is None:
            raise RunFileError(f"{path}:{fault.line}: {fault}") if fault else UnknownFormatError(source)
        with (
            as_file_errors(path, getattr(entry.value, "name", entry.name)),
            entry.guarded(RunFileError, *FORMAT_ERRORS),
        ):
            return ResultFile(source, entry.name, list(map(_validate_reading, entry.value.read(source))))
    raise RunFileError(f"{path}: it was not read, because plugin {entry.plugin.name} is broken")


def read_results(path: Path, unnamed: str) -> list[Result]:
    """Returns the results of all of a file's runs. Raises RunFileError.

    A file of bare metrics gives one result, called `unnamed`.
    """
    file = read_file(path, Hints(unnamed))
    with as_file_errors(path, file.format):
        return [result for run in file.runs for result in run.results]


@contextlib.contextmanager
def as_file_errors(path: Path, format_name: str) -> Iterator[None]:
    """Turns the errors that a malformed file causes into a RunFileError that names the file and its format."""
    try:
        with report_memory_errors(path):
            yield
    except LineError as error:
        raise RunFileError(f"{path}:{error.line}: {error}") from None
    except KeyError as error:
        raise RunFileError(f"{path}: not valid {format_name}: {error} is missing") from None
    except FORMAT_ERRORS as error:
        raise RunFileError(f"{path}: not valid {format_name}: {str(error)[:500]}") from None


def _recognises(entry: RegistryEntry, source: Source) -> bool:
    with entry.guarded():
        return bool(entry.value.recognises(source))
    return False


def _validate_reading(found: object) -> Reading | Run:
    """Checks what an importer gave, so that a plugin's mistake is named here and does not reach the store."""
    if not isinstance(found, Reading | Run):
        raise RuntimeError(f"an importer must give Readings, not {type(found).__name__}")
    for name, kind in _READING_TYPES.items() if isinstance(found, Reading) else ():
        if not isinstance(getattr(found, name), kind):
            raise RuntimeError(f"a Reading's {name} must be {kind}")
    if isinstance(found.results, LazyResults):
        return found
    if not isinstance(found.results, list | tuple) or not all(
        isinstance(result, Result) and all(isinstance(metric, Metric) for metric in result.metrics)
        for result in found.results
    ):
        raise RuntimeError("a Reading needs a list of Results, each with a tuple of Metrics")
    return found


def load_source(path: Path, hints: Hints) -> Source:
    """Unzips and decodes a file. The source has no `document` until `find_json` sets it.

    Text that is not Unicode is read as Windows-1252, in which Excel saves CSV.
    """
    data, budget = read_with_budget(path)
    encoding, notes = json.detect_encoding(data), []  # it goes by a byte-order mark or by zeros, so it suits any text
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if encoding != "utf-8":
            raise RunFileError(f"{path}: it is not valid {encoding} text: {error.reason}") from None
        text = data.decode("cp1252", errors="replace")
        notes.append("it is not UTF-8, so it was read as Windows-1252")
    return Source(path, text, hints, notes=notes, _budget=budget)


def find_json(source: Source) -> LineError | None:
    """Sets `source.document`. Returns any fault of the JSON, which matters only if the file is in no other format."""
    try:
        source.document = _extract_json(source.text, source._budget)
    except LineError as error:
        return error
    return None


def starts_json(line: str) -> bool:
    return bool(_JSON_START.match(line))


def _extract_json(text: str, budget: MemoryBudget) -> Any:
    """Returns the longest JSON value that starts a line, or None. Shorter ones are taken to be log lines.

    Raises LineError if the JSON is damaged or too large, or if two documents have the same keys.
    """
    if not (first := _JSON_START.search(text, 0, MAX_PREAMBLE)):
        return None
    counts = JsonCounts.at_most(text)  # an upper bound, since a quote in a log line would upset an exact count
    try:
        budget.require_counts(counts)
    except TooLargeError as error:
        raise LineError(_line_number(text, first.start()), str(error)) from None
    budget.spend(counts.cost)
    decoder = json.JSONDecoder(strict=False)  # older releases of Google Benchmark leave line breaks in their strings
    found: list[tuple[int, int, Any]] = []
    fault, end, limit = None, 0, MAX_PREAMBLE
    for _ in range(_MAX_TRIES):
        if not (opening := _JSON_START.search(text, end, limit)):
            break
        start = opening.start(1)
        try:
            document, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            fault, end = LineError(error.lineno, f"not valid JSON: {error.msg}"), error.pos + 1
            # Only a short text within one line can be a log line. Anything longer is damaged JSON.
            if "\n" in text[start : error.pos] or error.pos - start > max([200, *(size for size, _, _ in found)]):
                raise fault from None
        except (RecursionError, ValueError) as error:
            problem = _TOO_DEEP if isinstance(error, RecursionError) else "not valid JSON: a number is too long"
            raise LineError(_line_number(text, start), problem) from None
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
        raise LineError(_line_number(text, alike[1]), "a second JSON document starts here; give each a file of its own")
    if is_too_deep(document):
        raise LineError(_line_number(text, start), _TOO_DEEP)
    has_surrogates = re.search(r"\\u[dD][89a-fA-F]", text)  # no database stores an unpaired one
    return to_jsonable(document) if has_surrogates else document


def _keys(document: Any) -> set[str] | None:
    return set(document) if isinstance(document, dict) else None


def is_too_deep(document: Any, above: int = 0) -> bool:
    """Says whether a JSON value is nested beyond `MAX_DEPTH`, counting the `above` levels that enclose it."""
    level = [document]
    for _ in range(MAX_DEPTH - above):
        inside = (node.values() if isinstance(node, dict) else node for node in level)
        level = [child for children in inside for child in children if type(child) in _NESTING]
    return bool(level)


def _line_number(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1
