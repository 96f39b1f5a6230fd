"""The shapes of the API's answers, for its description. A test holds the real answers against them."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from perfboard.analysis.series import Verdict
from perfboard.detect.two_sample import Ratio
from perfboard.results import Better, Commit, Status
from perfboard.results.alerts import Certainty, Kind, State
from perfboard.results.run import Run


class Error(BaseModel):
    error: str
    code: str


class Health(BaseModel):
    status: Literal["ok"]
    version: str


class Project(BaseModel):
    name: str
    dashboard: str
    writable: bool


class Projects(BaseModel):
    projects: list[Project]


class RunFile(BaseModel):
    format: Literal["perfboard-run"]
    version: Literal[1]
    run: Run


class Uploaded(BaseModel):
    run: str
    project: str
    stored: bool
    open_alerts: int | None
    warning: str | None


class RunSummary(BaseModel):
    id: str
    started: datetime
    commit: Commit | None
    branch: str
    dirty: bool
    variant: str
    machine: str
    problem: str
    results: dict[Status, int]


class Runs(BaseModel):
    project: str
    total: int
    runs: list[RunSummary]


class Baseline(BaseModel):
    """`measured` has all of the commits that have runs, nearest first. If it is empty, `commit` is null."""

    project: str
    commit: str | None
    distance: int | None
    measured: list[str]
    runs: list[RunFile]


class Series(BaseModel):
    series: int
    benchmark: str
    params: dict[str, Any]
    version: int
    metric: str
    compiler: str
    target: str
    variant: str
    unit: str
    better: Better
    exact: bool
    gates: bool
    threads: int
    machine: str


class SeriesList(BaseModel):
    project: str
    total: int
    series: list[Series]


class Point(BaseModel):
    """`low` and `high` are the quartiles of the samples."""

    commit: str
    date: datetime
    value: float
    low: float
    high: float


class History(Series):
    total: int
    points: list[Point]


class Row(Series):
    base: float | None
    head: float | None
    verdict: Verdict
    ratio: Ratio | None
    note: str


class Side(BaseModel):
    commit: Commit | None
    runs: list[str]
    dirty: bool
    variant: str | None = None


class Outcome(BaseModel):
    """A benchmark that failed at the head, or that was measured at the base and is skipped at the head."""

    benchmark: str
    status: Status
    reason: str


class Comparison(BaseModel):
    base: Side
    head: Side
    counts: dict[Verdict, int]
    rows: list[Row]
    outcomes: list[Outcome]


class Finding(BaseModel):
    """One that is about a series has the fields of that too."""

    kind: Kind
    commit: str
    since: str | None
    until: str
    before: float | None
    after: float | None
    certainty: Certainty
    undone_by: str | None
    reason: str
    uncovered: bool


class Triage(BaseModel):
    """`sets` names those of `state`, `note` and `link` that the entry changes."""

    state: State
    note: str
    link: str
    time: datetime
    sets: list[str]


class Candidate(BaseModel):
    sha: str
    measured: bool


class Alert(BaseModel):
    id: int
    state: State
    certainty: Certainty
    kinds: list[Kind]
    note: str
    link: str
    commit: Commit
    since: str | None
    until: str
    undone_by: str | None
    withdrawn: bool
    fingerprint: str
    triage: list[Triage]
    candidates: list[Candidate]
    findings: list[Finding]
    why: dict[str, Any] | None = None


class Alerts(BaseModel):
    project: str
    branch: str | None
    counts: dict[State, int]
    total: int
    alerts: list[Alert]
    unstable: list[Finding]
