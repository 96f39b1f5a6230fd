"""The run file: one run as JSON, gzipped or not. Writing needs only the standard library."""

import dataclasses
import functools
import gzip
import json
import zlib
from pathlib import Path
from typing import Any, Literal, cast

from perfboard._files import write_whole
from perfboard.results._json import plain
from perfboard.results._run import Run

FORMAT = "perfboard-run"
VERSION = 1
MAX_BYTES = 256 << 20  # after unzipping


class RunFileError(Exception):
    pass


def to_document(run: Run) -> dict[str, Any]:
    return {"format": FORMAT, "version": VERSION, "run": plain(run)}


def encode_run(run: Run, zipped: bool) -> bytes:
    data = json.dumps(to_document(run), ensure_ascii=False, allow_nan=False).encode() + b"\n"
    return gzip.compress(data, 6, mtime=0) if zipped else data


def write_run(run: Run, path: Path) -> None:
    """Gzips if the name ends in .gz. The file appears whole or not at all."""
    data = encode_run(run, path.suffix == ".gz")
    try:
        write_whole(path, data, replace=True)
    except OSError as error:
        raise RunFileError(f"{path}: cannot be written: {error.strerror}") from None


def read_run(path: Path) -> Run:
    if run := sound_run(data := read_bytes(path)):
        return run
    try:
        document = json.loads(data)
    except json.JSONDecodeError as error:
        raise RunFileError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    except (ValueError, RecursionError):
        raise RunFileError(f"{path}: not a run file: it is not JSON text, or is nested too deeply") from None
    return from_document(document, str(path))


def sound_run(text: str | bytes) -> Run | None:
    """In one pass, and so in a third of the time of `from_document`. None for any fault, which that can explain."""
    from pydantic import ValidationError

    if FORMAT not in str(text[:100]) + str(text[-100:]):  # which spares other files the attempt
        return None
    try:
        return cast(_Document, adapter(_Document).validate_json(text, strict=True)).run
    except ValidationError:
        return None


@dataclasses.dataclass
class _Document:
    format: Literal["perfboard-run"]
    version: Literal[1]
    run: Run


@functools.cache
def adapter(kind: type) -> Any:
    """Returns pydantic's validator for a type."""
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def from_document(document: Any, path: str) -> Run:
    """Ignores fields that it does not know, so a release can add one without a new version."""
    from pydantic import ValidationError

    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise RunFileError(f'{path}: not a run file: it lacks "format": "{FORMAT}"')
    if (version := document.get("version")) != VERSION:
        newer = isinstance(version, int) and version > VERSION
        raise RunFileError(
            f"{path}: run file version {version!r} " + ("needs a newer perfboard" if newer else "is unknown")
        )
    try:
        return cast(Run, adapter(Run).validate_json(json.dumps(document.get("run")), strict=True))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, ("run", *first["loc"])))
        raise RunFileError(f"{path}: {place}: {first['msg'].removeprefix('Value error, ')}") from None


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = (gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file).read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise RunFileError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from None
    if len(data) > MAX_BYTES:
        raise RunFileError(f"{path}: holds more than {MAX_BYTES >> 20} MiB")
    return data
