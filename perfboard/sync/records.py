"""Converts alerts to and from records, the form in which a synced history holds them.

A *history* is the set of files that several stores share. An alert's *findings*, its detected changes, name series and
benchmarks by row ids, in keys such as `series/7` that are called *tracks*. Those ids differ from store to store. A
record names them by a *subject* instead: the benchmark's name, the metric, the machine and so on.
"""

import dataclasses
import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from pydantic import ValidationError

from perfboard.analysis.findings.changes import series_track
from perfboard.analysis.project import Project
from perfboard.results.alerts import Alert, Finding, Kind
from perfboard.results.json import canonical_json, digest, to_jsonable
from perfboard.results.runfile import RunFileError, first_error, validator_for
from perfboard.sync import layout

_SERIES_FIELDS = "benchmark params version metric compiler target variant unit better exact threads machine"
_METRIC_FIELDS = "benchmark params version metric compiler target variant unit better"  # of a missing exact metric

Subjects = tuple[dict[str, Any], ...]


@dataclass(frozen=True)
class AlertRecord:
    """Holds one revision of an alert in a form that any store can read."""

    project: str
    basis: str  # a hash of the ids of the runs that were analysed
    alert: Alert  # whose findings have no track and no series
    subjects: Subjects  # what each finding is about
    covered: tuple[Subjects, ...] = ()  # likewise, for the findings that each entry of its triage covers

    def __post_init__(self) -> None:
        if not self.alert.findings:
            raise ValueError("it needs findings, and a subject for each")
        _check_subjects(self.alert.findings, self.subjects)
        for entry, subjects in itertools.zip_longest(self.alert.triage, self.covered[: len(self.alert.triage)]):
            _check_subjects(entry.covers or (), subjects or ())
        if not all(entry.time.tzinfo and 1 < entry.time.year < 9999 for entry in self.alert.triage):
            raise ValueError("the time of a decision needs a time zone, and must be in range")

    def encode(self) -> bytes:
        return layout.encode_document(layout.RECORD, **to_jsonable(self))


def _check_subjects(findings: Sequence[Finding], subjects: Subjects) -> None:
    """Raises ValueError unless each finding has a subject of the right kind."""
    if len(findings) != len(subjects):
        raise ValueError("it needs findings, and a subject for each")
    for finding, subject in zip(findings, subjects, strict=True):
        has_levels = finding.kind not in (Kind.FAILING, Kind.MISSING)
        fits = {finding.before is not None, finding.after is not None, "machine" in subject} == {has_levels}
        if not fits or bool(finding.metric) != ("metric" in subject and not has_levels):
            raise ValueError(f"a finding of kind {finding.kind} does not fit its levels or its subject")


def read_record(path: Path) -> AlertRecord:
    """Reads and validates an alert's file. Raises RunFileError."""
    try:
        text = json.dumps(layout.read_document(layout.RECORD, path))
        return cast(AlertRecord, validator_for(AlertRecord).validate_json(text, strict=True))
    except ValidationError as error:
        raise RunFileError(": ".join(filter(None, first_error(error))), path) from None


def _without_local_ids(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """Returns the findings without the row ids that only one store knows."""
    return tuple(dataclasses.replace(finding, track="", series=None) for finding in findings)


class RecordConverter:
    """Converts between one store's alerts and records."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self.basis = digest(sorted(project.clean_runs["run"]))[:16]
        # By the first two parts of a finding's track, such as "series/7" or "benchmark/3".
        self._subjects: dict[str, dict[str, Any]] = {}
        for number, series in project.series.items():
            self._subjects[f"series/{number}"] = {name: getattr(series, name) for name in _SERIES_FIELDS.split()}
            if series.exact:
                self._subjects[f"metric/{number}"] = {name: getattr(series, name) for name in _METRIC_FIELDS.split()}
        for number, machine in project.store.machines().items():
            self._subjects[f"suite/{number}"] = {"machine": machine}
        for number, (name, params) in project.benchmarks.identities().items():
            self._subjects[f"benchmark/{number}"] = {"benchmark": name, "params": params}
        # Aliases can give several ids the same subject, and then the oldest id wins.
        self._tracks = {canonical_json(subject): start for start, subject in reversed(self._subjects.items())}

    def to_record(self, alert: Alert) -> AlertRecord:
        triage = tuple(
            dataclasses.replace(entry, covers=_without_local_ids(entry.covers or ())) for entry in alert.triage
        )
        portable = dataclasses.replace(alert, findings=_without_local_ids(alert.findings), triage=triage)
        covered = tuple(self._subjects_of(entry.covers or ()) for entry in alert.triage)
        return AlertRecord(self._project.name, self.basis, portable, self._subjects_of(alert.findings), covered)

    def to_alert(self, record: AlertRecord) -> Alert | None:
        """Returns a record's alert with this store's ids, or None if the store lacks the runs that it is about."""
        findings = tuple(filter(self._has_commits_of, self._local_findings(record.alert.findings, record.subjects)))
        if not findings or not self._has_commits_of(record.alert):
            return None
        triage = tuple(
            dataclasses.replace(entry, covers=self._local_findings(entry.covers, record.covered[number]))
            if entry.covers
            else entry
            for number, entry in enumerate(record.alert.triage)
        )
        return dataclasses.replace(record.alert, findings=findings, triage=triage)

    def _subjects_of(self, findings: Sequence[Finding]) -> Subjects:
        return tuple(self._subjects["/".join(finding.track.split("/")[:2])] for finding in findings)

    def _local_findings(self, findings: Sequence[Finding], subjects: Subjects) -> tuple[Finding, ...]:
        return tuple(filter(None, map(self._local_finding, findings, subjects)))

    def _local_finding(self, finding: Finding, subject: dict[str, Any]) -> Finding | None:
        """Returns the finding with this store's ids, or None if the store does not have its subject."""
        if "benchmark" in subject:
            name, params = self._project.benchmarks.identity(str(subject["benchmark"]), str(subject.get("params")))
            subject = subject | {"benchmark": name, "params": params}
        start = self._tracks.get(canonical_json(subject))
        if start is None:
            return None
        if start.startswith("series/"):
            series = self._project.series[int(start.removeprefix("series/"))]
            return dataclasses.replace(finding, track=series_track(series), series=series.id)
        return dataclasses.replace(finding, track=f"{start}/{finding.variant}", series=None)

    def _has_commits_of(self, found: Alert | Finding) -> bool:
        return all(sha in self._project.commits for sha in (found.commit, found.until, found.since or found.commit))
