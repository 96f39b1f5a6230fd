"""The names of a history's files, and its version."""

import json
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from perfboard.results.json import digest
from perfboard.results.runfile import RunFileError, read_json_bytes

VERSION = 1
MARKER, RUNS, ALERTS = "perfboard.json", "runs", "alerts"
HISTORY, RECORD = "perfboard-history", "perfboard-alert"  # the formats of the marker and of an alert's file


class NewerVersionError(RunFileError):
    pass


def run_name(uid: str, started: datetime) -> str:
    """Names sort in the order in which their runs started."""
    return f"{RUNS}/{started.astimezone(UTC):%Y-%m/%Y%m%dT%H%M%S}-{quote(uid)}.json.gz"


def is_run(name: str) -> bool:
    return bool(re.fullmatch(rf"{RUNS}/(.*/)?[^./][^/]*\.json(\.gz)?", name))


def run_id(name: str) -> str | None:
    """None for a run file that someone has put there under a name of their own."""
    match = re.search(r"/\d{8}T\d{6}-([^/]+)\.json\.gz$", name)
    return unquote(match[1]) if match else None


def record_name(project: str, number: int, revision: int) -> str:
    """Two jobs that give out the same number, or revise the same alert, collide on it. The second starts again."""
    return f"{_folder(project)}/{number}.{revision}.json"


def record_names(project: str, names: list[str]) -> dict[str, tuple[int, int]]:
    """A project's records among `names`, in order of number and revision."""
    pattern = re.compile(rf"{_folder(project)}/([1-9]\d{{0,8}})\.([1-9]\d{{0,8}})\.json")
    found = {match[0]: (int(match[1]), int(match[2])) for match in map(pattern.fullmatch, names) if match}
    return dict(sorted(found.items(), key=lambda item: item[1]))


def _folder(project: str) -> str:
    return f"{ALERTS}/{re.sub('[^a-z0-9]+', '-', project.lower())[:40]}-{digest(project)[:8]}"


def encode_document(kind: str, **fields: Any) -> bytes:
    return json.dumps({"format": kind, "version": VERSION, **fields}, indent=1).encode() + b"\n"


def read_document(kind: str, path: Path) -> dict[str, Any]:
    try:
        document = json.loads(read_json_bytes(path))
    except (ValueError, RecursionError):
        raise RunFileError(f"{path}: not valid JSON") from None
    if not isinstance(document, dict) or document.get("format") != kind or type(document.get("version")) is not int:
        raise RunFileError(f'{path}: it lacks "format": "{kind}" or a version')
    if document["version"] > VERSION:
        raise NewerVersionError(f"{path}: version {document['version']} needs a newer perfboard")
    return document
