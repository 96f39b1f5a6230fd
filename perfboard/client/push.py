"""Sends run files to a server by way of the outbox, so that none is lost wherever a push stops.

The *outbox* is a local folder that keeps a copy of each run until a server has acknowledged it. A run is *set aside*
when its copy is moved to where no later push sends it automatically.
"""

import dataclasses
import enum
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from perfboard.client.outbox import Outbox
from perfboard.client.server import NEEDS_HTTPS, ServerClient, ServerError
from perfboard.errors import PerfboardError
from perfboard.results.json import digest, to_jsonable
from perfboard.results.protocol import MAX_UPLOAD, OTHER_PROJECT
from perfboard.results.run import Run
from perfboard.results.runfile import RunFileError, encode_run, read_run

MAX_FAILURES = 3  # a run is set aside after this many pushes in which the server fails on it and stores others


class PushOutcome(enum.StrEnum):
    """Lists what can become of a run in one push."""

    STORED = "stored"
    ALREADY_STORED = "already stored"
    KEPT = "kept"  # for the next push
    REFUSED = "refused"  # and not sent again automatically


@dataclass(frozen=True)
class PushReport:
    """Says what became of one run file. Its fields are the keys of `perfboard push --format json`."""

    file: str
    outcome: PushOutcome
    run: str | None = None
    project: str | None = None
    error: str | None = None
    copy: str | None = None  # where it is kept, if it was not stored
    open_alerts: int | None = None
    warning: str | None = None


class Pusher:
    """Sends runs to one server. With `project`, each run goes to that project instead of its own."""

    def __init__(self, client: ServerClient, outbox: Outbox, project: str | None = None) -> None:
        self._client, self._outbox, self._project = client, outbox, project
        self._blocking_error: str | None = None  # an error that every other run would get too
        self._failed_on = set[str]()  # the ids of the runs that got a 5xx answer
        self._is_failing = False  # whether the latest run got one

    def send(self, paths: Sequence[Path]) -> Iterator[PushReport]:
        """Sends these files and what waits in the outbox, and yields a report for each.

        Every file is put in the outbox before the first is sent.
        """
        sources = {path: path for path in self._outbox.waiting()}
        for path in paths:
            if path.absolute() in sources and not self._project:
                continue
            try:
                run = self._read(path)
            except RunFileError as error:
                self._outbox.mark_done(path)
                yield PushReport(str(path), PushOutcome.REFUSED, error=str(error))
                continue
            try:
                sources[self._outbox.put(run, encode_run(run, zipped=True), path)] = path
            except (RunFileError, PerfboardError) as error:  # a full disk here is no reason not to send it
                report = self._send_run(run, path)
                yield dataclasses.replace(report, warning=f"it could not be put in the outbox: {error}")
        # Reports wait from the first 5xx on, since only the later runs show whether the run or the server is at fault.
        deferred: list[PushReport] = []
        has_stored = False
        for copy, source in sorted(sources.items()):
            sent = self._send_copy(copy, source)
            if sent is None:
                continue
            has_stored |= sent.outcome is PushOutcome.STORED
            if self._failed_on:
                deferred.append(sent)
            else:
                yield sent
        for report in deferred:
            yield self._count_failure(report) if has_stored and report.run in self._failed_on else report

    def _count_failure(self, report: PushReport) -> PushReport:
        """Counts a failure against a run that the server failed on while it stored others.

        After MAX_FAILURES the run is set aside, since sending it for ever would help nobody.
        """
        if report.outcome is not PushOutcome.KEPT or report.copy is None:
            return report
        failures = self._outbox.count_failure(Path(report.copy))
        error = f"{report.file}: {report.error}; it stored other runs, so the fault seems to be this run's"
        if failures < MAX_FAILURES:
            return dataclasses.replace(report, error=f"{error} (failure {failures} of {MAX_FAILURES})")
        error += f". After {failures} such failures it is sent again only if you name it"
        aside = self._outbox.set_aside(Path(report.copy))
        return dataclasses.replace(report, outcome=PushOutcome.REFUSED, error=error, copy=str(aside))

    def _read(self, path: Path) -> Run:
        run = read_run(path)
        if self._project is None or self._project == run.project:
            return run
        # The id is that of `perfboard import --project`, so the two ways give one run.
        uid = digest(to_jsonable([run.id, {"project": self._project}]))[:32]
        return dataclasses.replace(run, id=uid, project=self._project)

    def _send_copy(self, copy: Path, source: Path) -> PushReport | None:
        """Sends a run from the outbox, and then removes the copy, keeps it or sets it aside.

        Returns None if another push has just sent it.
        """
        if self._blocking_error:
            return PushReport(str(source), PushOutcome.KEPT, error=self._blocking_error, copy=str(copy))
        try:
            report = self._send_run(read_run(copy), source)
        except RunFileError as error:
            if not copy.exists():  # another push has just sent it
                return None
            report = PushReport(str(source), PushOutcome.REFUSED, error=str(error))
        if report.error is None:
            self._outbox.remove(copy)
            return report
        kept = self._outbox.set_aside(copy) if report.outcome is PushOutcome.REFUSED else copy
        return dataclasses.replace(report, copy=str(kept))

    def _send_run(self, run: Run, source: Path) -> PushReport:
        """Uploads one run. A failure is returned in the report, and noted if it affects the runs that follow."""
        report = PushReport(str(source), PushOutcome.KEPT, run.id, run.project, self._blocking_error)
        zipped = encode_run(run, zipped=True)
        if len(zipped) > MAX_UPLOAD:
            too_large = f"{source}: gzipped, it is larger than the {MAX_UPLOAD >> 20} MiB that a server takes"
            return dataclasses.replace(report, outcome=PushOutcome.REFUSED, error=too_large)
        if self._blocking_error:
            return report
        try:
            # While the server may be failing on every run, each gets one try, or the pauses would add up.
            answer = self._client.call("/runs", zipped=zipped, retry=not self._is_failing)
            if answer.get("run") != run.id:
                raise ServerError(f"the server {self._client.url} did not acknowledge the run; check the address")
        except ServerError as error:
            if _is_permanent(error):
                hint = "; --project sends it to another" if error.code == OTHER_PROJECT else ""
                return dataclasses.replace(report, outcome=PushOutcome.REFUSED, error=f"{source}: {error}{hint}")
            # A run that the server fails on must not hold up those behind it. A Retry-After applies to all.
            if error.http_status >= 500 and not error.retry_after:
                self._failed_on.add(run.id)
                self._is_failing = True
            else:
                self._blocking_error = str(error)
            return dataclasses.replace(report, error=str(error))
        self._is_failing = False
        outcome = PushOutcome.STORED if answer.get("stored") else PushOutcome.ALREADY_STORED
        open_alerts, warning = answer.get("open_alerts"), answer.get("warning")
        return dataclasses.replace(report, outcome=outcome, open_alerts=open_alerts, warning=warning)


def _is_permanent(error: ServerError) -> bool:
    """Says whether the fault is the run's own. A wrong token or address is not: it can be put right."""
    return (error.http_status in (400, 409, 413, 415, 422) and error.code != NEEDS_HTTPS) or error.code == OTHER_PROJECT


def run_files(paths: Sequence[Path]) -> list[Path]:
    """Returns the paths, with each folder replaced by the JSON files in it, at any depth."""
    found: list[Path] = []
    for path in paths:
        inside = sorted([*path.rglob("[!.]*.json"), *path.rglob("[!.]*.json.gz")]) if os.path.isdir(path) else [path]
        if not inside:
            raise PerfboardError(f"{path}: there is no run file in this folder")
        found += inside
    return found
