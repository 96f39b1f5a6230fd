"""Finds the importer for a file, and has it read."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from perfboard.plugins.entries import Entry
from perfboard.plugins.importers import plain
from perfboard.plugins.importers.interface import Deferred, Hints, LineError, Reading, Source
from perfboard.plugins.importers.parsing.files import decode, find_json, is_too_deep
from perfboard.plugins.registry import registry
from perfboard.results import Machine, Metric, Result
from perfboard.results.run import Run
from perfboard.results.runfile import RunFileError, looks_like_run, report_memory_errors, try_parse_run

# What comes of a field that is missing or of the wrong type.
FAULTS = ValueError, LookupError, TypeError, AttributeError, ArithmeticError
_COPIES_OF_A_NAME = 8  # that storing and analysing make
_ABOVE_PARAMS = 3  # levels of a run file around the list of its results' parameters
_TYPES = {"commit": str | None, "date": datetime | None, "started": datetime | None, "machine": Machine | None}
_TYPES |= {"branch": str | None}


class UnknownFormatError(RunFileError):
    def __init__(self, source: Source) -> None:
        names = ", ".join(entry.name for entry in registry().usable("importers"))
        problem = f"it is in none of these formats: {names}. The least is {plain.LEAST}"
        super().__init__(f"{source.path}: {'it is empty' if not source.text.strip() else problem}")
        self.is_readable = source.document is not None or source.path.suffix == ".js"  # so not a damaged result file


@dataclass(frozen=True)
class Contents:
    source: Source
    format: str
    runs: list[Reading | Run]


def read_file(path: Path, hints: Hints) -> Contents:
    """Raises RunFileError."""
    with report_memory_errors(path):
        contents = _contents(decode(path, hints))
        made = (result for run in contents.runs if not isinstance(run.results, Deferred) for result in run.results)
        names = sum(len(result.benchmark) + sum(len(metric.name) for metric in result.metrics) for result in made)
        contents.source._budget.spend(_COPIES_OF_A_NAME * names)
    return contents


def _contents(source: Source) -> Contents:
    path = source.path
    if looks_like_run(source.verbatim):
        source._budget.require_json(source.verbatim)
    if (run := try_parse_run(source.verbatim)) and not is_too_deep(
        [result.params for result in run.results], _ABOVE_PARAMS
    ):
        return Contents(source, "run-file", [run])
    fault = find_json(source)
    # A plugin may print, and our own output may be JSON.
    with contextlib.redirect_stdout(sys.stderr):
        entry = next((entry for entry in registry().usable("importers") if _recognises(entry, source)), None)
        if entry is None:
            raise RunFileError(f"{path}:{fault.line}: {fault}") if fault else UnknownFormatError(source)
        with explained(path, getattr(entry.value, "name", entry.name)), entry.guarded(RunFileError, *FAULTS):
            return Contents(source, entry.name, list(map(_checked, entry.value.read(source))))
    raise RunFileError(f"{path}: it was not read, because plugin {entry.plugin.name} is broken")


def read_results(path: Path, unnamed: str) -> list[Result]:
    """Of all the file's runs. A file of bare metrics gives one result, called `unnamed`. Raises RunFileError."""
    contents = read_file(path, Hints(unnamed))
    with explained(path, contents.format):
        return [result for run in contents.runs for result in run.results]


@contextlib.contextmanager
def explained(path: Path, form: str) -> Iterator[None]:
    try:
        with report_memory_errors(path):
            yield
    except LineError as error:
        raise RunFileError(f"{path}:{error.line}: {error}") from None
    except KeyError as error:
        raise RunFileError(f"{path}: not valid {form}: {error} is missing") from None
    except FAULTS as error:
        raise RunFileError(f"{path}: not valid {form}: {str(error)[:500]}") from None


def _recognises(entry: Entry, source: Source) -> bool:
    with entry.guarded():
        return bool(entry.value.recognises(source))
    return False


def _checked(found: object) -> Reading | Run:
    """A plugin's mistake must show here, where it can be named, and not in the store."""
    if not isinstance(found, Reading | Run):
        raise RuntimeError(f"an importer must give Readings, not {type(found).__name__}")
    for name, kind in _TYPES.items() if isinstance(found, Reading) else ():
        if not isinstance(getattr(found, name), kind):
            raise RuntimeError(f"a Reading's {name} must be {kind}")
    if isinstance(found.results, Deferred):
        return found
    if not isinstance(found.results, list | tuple) or not all(
        isinstance(result, Result) and all(isinstance(metric, Metric) for metric in result.metrics)
        for result in found.results
    ):
        raise RuntimeError("a Reading needs a list of Results, each with a tuple of Metrics")
    return found
