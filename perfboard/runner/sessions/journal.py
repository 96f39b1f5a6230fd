"""Passes a run from the pytest session that measures it to the runner, through an append-only file of JSON lines.

Each result is written as soon as it is known, so a crash loses nothing that had finished. The entries are:

    {"run": ...}                                 first: the run without results
    {"id": ..., "result": ..., "progress": ...}  a benchmark is collected, starts (with progress) or ends
    {"warnings": ...}                            plugins are broken
    {}                                           the session is still at work
    {"scope": ...}                               last: the session has finished
"""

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
    """Says how many benchmarks are done, and which one is starting."""

    done: int
    total: int
    benchmark: str


class Journal:
    """Holds a run while it is measured, and appends each change to the file at `path`, if there is one.

    Results are kept by pytest id, and a later one replaces an earlier one.
    """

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

    def keep_alive(self) -> None:
        """Tells the runner that the session is not hung, although it has nothing to report."""
        self._append({})

    def finish(self, scope: Scope) -> None:
        """Records the run's scope, which says where the session looked for benchmarks.

        Only a session that finishes has one, since only then is a benchmark that it did not find really gone. A scope
        that holds a secret is recorded as partial: once masked, different selections of tests would look alike.
        """
        secrets = self._secrets | Secrets.in_environment()
        if any(secrets.mask_name(entry) != entry for entry in (*scope.paths, *scope.filters)):
            scope = PARTIAL_SCOPE
        self._empty = dataclasses.replace(self._empty, scope=scope)
        self._append({"scope": scope.to_entries()})

    def run(self) -> Run:
        """Returns the run so far. A result whose name an earlier one has taken is renamed, and fails."""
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
    """Reads another process's journal while it grows.

    A newer release may have written it, so unknown entries and fields are skipped.
    """

    def __init__(self) -> None:
        self.journal: Journal | None = None
        self.running: str | None = None  # the pytest id of the benchmark that has started and not ended
        self.finished: dict[str, Result] = {}  # the results of the benchmarks that have ended, in order
        self._is_listing = True  # until the first benchmark starts, each result is only a placeholder
        self._partial_line = ""

    def feed(self, text: str) -> Iterable[Progress]:
        """Reads the text appended since the last call, and yields a `Progress` for each benchmark that started."""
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
    """Returns a result without its noisy metrics, for a run that is not timed.

    A test or a command may record times by itself, and in such a run other work may have disturbed those.
    """
    exact = dataclasses.replace(result, metrics=tuple(metric for metric in result.metrics if metric.exact))
    if result.status is Status.OK and not exact.metrics:
        return dataclasses.replace(exact, status=Status.SKIPPED, reason=TIMING_IS_OFF)
    return exact


def parse_and_mask_result(fields: dict[str, Any]) -> Result:
    """Parses a result from another process, and masks the secrets that were withheld from that process."""
    secrets = Secrets.in_environment()
    (result,) = secrets.mask_identities([parse_result(fields)])
    return secrets.mask_content(result)


def parse_result(fields: dict[str, Any]) -> Result:
    """Parses the JSON form of a result that is masked already.

    It does without pydantic, which recording must not need.
    """
    metrics = tuple(
        Metric(**_known_fields(Metric, m, better=Better(m["better"]), samples=tuple(m["samples"])))
        for m in fields["metrics"]
    )
    return Result(**_known_fields(Result, fields, status=Status(fields["status"]), metrics=metrics))


def _known_fields(kind: Any, fields: dict[str, Any], **typed: Any) -> dict[str, Any]:
    """Returns the `fields` that the dataclass `kind` has, with the `typed` values in place of their JSON forms."""
    return {name: value for name, value in fields.items() if name in kind.__dataclass_fields__} | typed
