"""Reads and writes the run file, which holds one run as JSON, gzipped or not.

Writing needs only the standard library, so that recording stays light. Reading validates with pydantic, within a memory
budget. The importers and sync read their own JSON files with the same helpers.
"""

import contextlib
import dataclasses
import functools
import gzip
import io
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, cast

from perfboard.atomic_files import write_atomically
from perfboard.results.json import to_jsonable
from perfboard.results.memory_budget import MemoryBudget, TooLargeError
from perfboard.results.run import Run

FORMAT = "perfboard-run"
VERSION = 1
MAX_BYTES = 256 << 20  # after unzipping


class RunFileError(Exception):
    """Says that a file of results cannot be read or written. `problem` is the message without the file's name."""

    def __init__(self, problem: str, source: object = None, line: int | None = None) -> None:
        place = f"{source}:{line}" if line else source
        super().__init__(problem if source is None else f"{place}: {problem}")
        self.problem = problem


def to_document(run: Run) -> dict[str, Any]:
    """Returns the JSON document of a run file."""
    return {"format": FORMAT, "version": VERSION, "run": to_jsonable(run)}


def encode_run(run: Run, zipped: bool) -> bytes:
    data = json.dumps(to_document(run), ensure_ascii=False, allow_nan=False).encode() + b"\n"
    return gzip.compress(data, 6, mtime=0) if zipped else data


def write_run(run: Run, path: Path) -> None:
    """Writes a run file, gzipped if its name ends in .gz. The file appears whole or not at all."""
    data = encode_run(run, path.suffix == ".gz")
    try:
        write_atomically(path, data, replace=True)
    except OSError as error:
        raise RunFileError(f"cannot be written: {error.strerror}", path) from None


def read_run(path: Path) -> Run:
    """Reads a run file, gzipped or not. Raises RunFileError, with a message that names the file and the fault."""
    with report_memory_errors(path):
        return _parse_run(read_json_bytes(path), path)


def _parse_run(data: bytes, path: Path) -> Run:
    if run := try_parse_run(data):
        return run
    try:
        document = json.loads(data)
    except json.JSONDecodeError as error:
        raise RunFileError(f"not valid JSON: {error.msg}", path, error.lineno) from None
    except (ValueError, RecursionError):
        raise RunFileError("not a run file: it is not JSON text, or is nested too deeply", path) from None
    return from_document(document, str(path))


def looks_like_run(text: str | bytes) -> bool:
    """Says whether the format's name stands near either end of a text, which spares other files a full parse."""
    return FORMAT in str(text[:100]) + str(text[-100:])


def try_parse_run(text: str | bytes) -> Run | None:
    """Parses and validates a run file in one pass, in a third of the time of `from_document`.

    Returns None for any fault, which `from_document` can then explain.
    """
    from pydantic import ValidationError

    if not looks_like_run(text):
        return None
    try:
        return cast(_Document, validator_for(_Document).validate_json(text, strict=True)).run
    except ValidationError:
        return None


@dataclasses.dataclass
class _Document:
    """Describes a valid run file for pydantic."""

    format: Literal["perfboard-run"]
    version: Literal[1]
    run: Run


@functools.cache
def validator_for(kind: type) -> Any:
    """Returns pydantic's validator for a type.

    It stops at the first fault in each list and mapping. Listing them all would take gigabytes for a large file.
    """
    from pydantic import TypeAdapter
    from pydantic_core import SchemaValidator

    def with_fail_fast(node: Any) -> Any:
        if type(node) is list:
            return list(map(with_fail_fast, node))
        if type(node) is not dict:
            return node
        is_collection = node.get("type") in ("list", "tuple", "dict")
        inner = {key: value if key == "default" else with_fail_fast(value) for key, value in node.items()}
        return inner | {"fail_fast": True} if is_collection else inner

    return SchemaValidator(with_fail_fast(TypeAdapter(kind).core_schema))


def from_document(document: Any, path: str) -> Run:
    """Validates a run file's parsed JSON, and returns the run. `path` names the source in errors.

    Unknown fields are ignored, so that a release can add one without a new version.
    """
    from pydantic import ValidationError

    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise RunFileError(f'not a run file: it lacks "format": "{FORMAT}"', path)
    if (version := document.get("version")) != VERSION:
        is_newer = isinstance(version, int) and version > VERSION
        verdict = "needs a newer perfboard" if is_newer else "is unknown"
        raise RunFileError(f"run file version {version!r} {verdict}", path)
    try:
        return cast(Run, validator_for(Run).validate_json(json.dumps(document.get("run")), strict=True))
    except ValidationError as error:
        raise RunFileError(": ".join(first_error(error, "run")), path) from None


def first_error(error: Any, *within: str) -> tuple[str, str]:
    """Returns where the first fault of a pydantic ValidationError is, as a dotted path, and what it is."""
    first = error.errors(include_input=False)[0]
    problem = str(first["ctx"]["error"]) if first["type"] == "value_error" else first["msg"]
    return ".".join(map(str, (*within, *first["loc"]))), problem


def read_json_bytes(path: Path, limit: int | None = None) -> bytes:
    """Returns a JSON file's text, unzipped, once it is known that parsing it will not take too much memory."""
    with report_memory_errors(path):
        data, budget = read_with_budget(path, limit)
        budget.require_json(data)
    return data


def read_with_budget(path: Path, limit: int | None = None) -> tuple[bytes, MemoryBudget]:
    """Returns a file's bytes, unzipped, and the memory budget for parsing them. `limit` defaults to MAX_BYTES."""
    limit = limit or MAX_BYTES
    try:
        with path.open("rb") as file:
            stored = data = file.read(limit + 1)
        if stored[:2] == b"\x1f\x8b" and len(stored) <= limit:
            data = gzip.GzipFile(fileobj=io.BytesIO(stored)).read(limit + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise RunFileError(f"cannot be read: {getattr(error, 'strerror', None) or error}", path) from None
    if len(data) > limit:
        raise RunFileError(f"holds more than {limit >> 20} MiB", path)
    budget = MemoryBudget(len(stored))
    with report_memory_errors(path):
        budget.require_text(data)
    return data, budget


@contextlib.contextmanager
def report_memory_errors(path: Path) -> Iterator[None]:
    """Turns a lack of memory into a RunFileError that names the file, so that other files can still be read."""
    try:
        yield
    except TooLargeError as error:
        raise RunFileError(str(error), path) from None
    except MemoryError:
        raise RunFileError("there is not enough memory to read it; split it", path) from None
