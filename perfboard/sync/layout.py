"""Names the files of a synced history, and reads and writes the header that gives a file's format and version.

A *history* is the set of files through which `perfboard sync` shares runs and alerts. A *record* is the file of one
revision of an alert. A history looks like this:

    perfboard.json                                the marker, with the history's version
    runs/2026-03/20260301T020000-ID.json.gz       a run file
    alerts/PROJECT-HASH/7.2.json                  the second revision of alert 7
"""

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
    """Says that a file was written by a newer perfboard, in a version that this one cannot read."""


def run_name(uid: str, started: datetime) -> str:
    """Returns the name of a run's file. Names sort in the order in which their runs started."""
    return f"{RUNS}/{started.astimezone(UTC):%Y-%m/%Y%m%dT%H%M%S}-{quote(uid)}.json.gz"


def is_run(name: str) -> bool:
    return bool(re.fullmatch(rf"{RUNS}/(.*/)?[^./][^/]*\.json(\.gz)?", name))


def run_id(name: str) -> str | None:
    """Returns the id in a run file's name, or None if someone has put the file there under a name of their own."""
    match = re.search(r"/\d{8}T\d{6}-([^/]+)\.json\.gz$", name)
    return unquote(match[1]) if match else None


def record_name(project: str, number: int, revision: int) -> str:
    """Returns the name of one revision of an alert.

    Two jobs that give out the same number, or revise the same alert, collide on this name. The second then starts its
    sync again.
    """
    return f"{_folder(project)}/{number}.{revision}.json"


def record_names(project: str, names: list[str]) -> dict[str, tuple[int, int]]:
    """Returns the alert's number and the revision for each of a project's records among `names`, in that order."""
    pattern = re.compile(rf"{_folder(project)}/([1-9]\d{{0,8}})\.([1-9]\d{{0,8}})\.json")
    found = {match[0]: (int(match[1]), int(match[2])) for match in map(pattern.fullmatch, names) if match}
    return dict(sorted(found.items(), key=lambda item: item[1]))


def _folder(project: str) -> str:
    return f"{ALERTS}/{re.sub('[^a-z0-9]+', '-', project.lower())[:40]}-{digest(project)[:8]}"


def encode_document(kind: str, **fields: Any) -> bytes:
    """Returns a JSON file of the format `kind`, with these fields."""
    return json.dumps({"format": kind, "version": VERSION, **fields}, indent=1).encode() + b"\n"


def read_document(kind: str, path: Path) -> dict[str, Any]:
    """Reads a JSON file, and checks that it has the format `kind` and a version that this release knows."""
    try:
        document = json.loads(read_json_bytes(path))
    except (ValueError, RecursionError):
        raise RunFileError("not valid JSON", path) from None
    if not isinstance(document, dict) or document.get("format") != kind or type(document.get("version")) is not int:
        raise RunFileError(f'it lacks "format": "{kind}" or a version', path)
    if document["version"] > VERSION:
        raise NewerVersionError(f"version {document['version']} needs a newer perfboard", path)
    return document
