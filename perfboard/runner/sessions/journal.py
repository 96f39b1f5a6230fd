"""A run as it is being measured. Every step is also appended to a file, so a crash loses nothing that had finished."""

import dataclasses
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfboard.results import Better, Metric, Result, Status
from perfboard.results.json import to_jsonable
from perfboard.results.model import TIMING_IS_OFF
from perfboard.results.run import Run
from perfboard.results.runfile import from_document, to_document
from perfboard.results.scope import PARTIAL_SCOPE, Scope
from perfboard.runner.plugin_warnings import warn_once
from perfboard.runner.secrets import NAME_MASK, Secrets, masked


@dataclass(frozen=True)
class Progress:
    done: int
    total: int
    benchmark: str


class Journal:
    """Results are kept by pytest id, and a later one replaces an earlier."""

    def __init__(self, empty: Run, path: Path | None = None) -> None:
        self._secrets = Secrets.in_environment()
        facts = {name: self._secrets.mask_name(fact) for name, fact in empty.facts.items()}
        self._empty, self._path = dataclasses.replace(empty, facts=facts), path
        self.results: dict[str, Result] = {}
        self.warnings: dict[str, str] = {}  # about broken plugins, by their names
        self._append({"run": to_document(self._empty)})

    def set(self, nodeid: str, result: Result, progress: Progress | None = None) -> None:
        self.results[nodeid] = result
        if self._path:
            self._append({"id": nodeid, "result": to_jsonable(result), "progress": to_jsonable(progress)})

    def warn(self, warnings: Mapping[str, str]) -> None:
        if new := {plugin: masked(warning) for plugin, warning in warnings.items() if plugin not in self.warnings}:
            self.warnings |= new
            self._append({"warnings": new})

    def finish(self, scope: Scope) -> None:
        """Only a session that comes to its end can vouch for what it did not find.

        Nor can one that selected its tests by a secret: once masked, different selections would look alike.
        """
        secrets = self._secrets | Secrets.in_environment()
        if any(secrets.mask_name(entry) != entry for entry in (*scope.paths, *scope.filters)):
            scope = PARTIAL_SCOPE
        self._empty = dataclasses.replace(self._empty, scope=scope)
        self._append({"scope": scope.to_entries()})

    def run(self) -> Run:
        unique: dict[object, Result] = {}
        for nodeid, result in self.results.items():
            if result.identity in unique:
                reason = f"another test is already named {result.benchmark}; give each its own id"
                name = nodeid
                if NAME_MASK in result.benchmark or self._secrets.mask_name(nodeid) != nodeid:
                    name = f"{nodeid.partition('[')[0]}[{NAME_MASK}]#{len(unique)}"
                result = dataclasses.replace(result, benchmark=name, status=Status.FAILED, reason=reason)
            unique[result.identity] = result
        return dataclasses.replace(self._empty, results=tuple(unique.values()))

    def _append(self, entry: dict[str, Any]) -> None:
        if self._path:
            with self._path.open("a") as file:
                file.write(json.dumps(entry) + "\n")


class JournalReader:
    """Follows another process's journal. That may be another release's, so what is not known here is passed over."""

    def __init__(self) -> None:
        self.journal: Journal | None = None
        self.running: str | None = None  # the pytest id of the benchmark that has started and not ended
        self.finished: dict[str, Result] = {}  # those that have ended, in order
        self._is_listing = True
        self._partial_line = ""

    def feed(self, text: str) -> Iterable[Progress]:
        """The progress at each benchmark's start."""
        *lines, self._partial_line = (self._partial_line + text).split("\n")
        for entry in map(json.loads, lines):
            if self.journal is None:
                self.journal = Journal(from_document(entry["run"], "the journal"))
            elif "scope" in entry:
                self.journal.finish(Scope.from_entries(entry["scope"]))
            elif "warnings" in entry:
                warn_once({plugin: masked(warning) for plugin, warning in entry["warnings"].items()})
            elif "result" in entry:
                self.journal.set(entry["id"], result := parse_and_mask_result(entry["result"]))
                if entry["progress"]:
                    self.running, self._is_listing = entry["id"], False
                    yield Progress(**_known_fields(Progress, entry["progress"], benchmark=result.benchmark))
                elif not self._is_listing:
                    self.finished[entry["id"]] = result
                    self.running = None if entry["id"] == self.running else self.running


def exact_part(result: Result) -> Result:
    """For a run that is not timed: a test or a command may take times by itself, beside other work."""
    exact = dataclasses.replace(result, metrics=tuple(metric for metric in result.metrics if metric.exact))
    if result.status is Status.OK and not exact.metrics:
        return dataclasses.replace(exact, status=Status.SKIPPED, reason=TIMING_IS_OFF)
    return exact


def parse_and_mask_result(fields: dict[str, Any]) -> Result:
    """Reads a result that another process made, and masks it: that one did not know the secrets withheld from it."""
    secrets = Secrets.in_environment()
    (result,) = secrets.mask_identities([parse_result(fields)])
    return secrets.mask_content(result)


def parse_result(fields: dict[str, Any]) -> Result:
    """Undoes `to_jsonable` for a result that this pytest session made, and has masked already. It needs no pydantic."""
    metrics = tuple(
        Metric(**_known_fields(Metric, m, better=Better(m["better"]), samples=tuple(m["samples"])))
        for m in fields["metrics"]
    )
    return Result(**_known_fields(Result, fields, status=Status(fields["status"]), metrics=metrics))


def _known_fields(kind: Any, fields: dict[str, Any], **typed: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name in kind.__dataclass_fields__} | typed
