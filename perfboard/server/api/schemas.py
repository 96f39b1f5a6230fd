"""Describes the shapes of the API's answers, for the OpenAPI document.

The routes do not use these classes to build their answers; a test validates the real answers against them. A class
`NameSchema` is published as `Name`, so its name is part of the API.
"""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from perfboard.analysis.series import Verdict
from perfboard.analysis.why.artifacts import ArtifactDiff
from perfboard.analysis.why.program_changes import ProgramChange
from perfboard.results import Better, Commit, Machine, Status
from perfboard.results.alerts import Certainty, Kind, State
from perfboard.results.blame import Blame
from perfboard.results.run import Run

# The published description of each schema. Docstrings are not used, so that rewording one does not change the API.
DESCRIPTIONS = {
    "Baseline": "`measured` has all of the commits that have runs, nearest first. If it is empty, `commit` is null.",
    "Blame": "The functions that account for a change, the likeliest first. They are guesses unless `is_confident`.",
    "Decision": "What is not given stays as it was.",
    "Finding": "One that is about a series has the fields of that too.",
    "Machine": "Hardware only: host names change from day to day.",
    "Metric": (
        "An exact metric is the same on every machine; a noisy one keeps its samples. Only one that gates can regress."
    ),
    "Outcome": "A benchmark that failed at the head, or that was measured at the base and is skipped at the head.",
    "Paired": "The verdict on one noisy metric, from a paired comparison of a run's commit with an earlier one.",
    "Point": "`low` and `high` are the quartiles of the samples.",
    "Result": "One benchmark in one run. Artifacts are in the order in which they were made.",
    "Run": (
        "`ancestors` is some of the commit's first-parent history, by which a store orders runs without git.\n"
        "\n"
        "`scope` says where the run looked for benchmarks, and so which absences mean something: "
        "paths from the project's\n"
        "root, and the filters in force, which start with a dash. It is empty if the run left out "
        "some that it found, or\n"
        "stopped early, and None if that is not known."
    ),
    "Triage": "`sets` names those of `state`, `note` and `link` that the entry changes.",
    "Verdict": "In the order in which a report lists them.",
}


class ErrorSchema(BaseModel):
    """Describes the answer to any request that fails."""

    error: str
    code: str


class HealthSchema(BaseModel):
    """Describes the answer of GET /health."""

    status: Literal["ok"]
    version: str


class ProjectSchema(BaseModel):
    """Describes one project that the visitor may read."""

    name: str
    dashboard: str
    writable: bool


class ProjectsSchema(BaseModel):
    """Describes the answer of GET /projects."""

    projects: list[ProjectSchema]


class RunFileSchema(BaseModel):
    """Describes a run file, as it is uploaded and downloaded."""

    format: Literal["perfboard-run"]
    version: Literal[1]
    run: Run


class UploadedSchema(BaseModel):
    """Describes the answer of POST /runs."""

    run: str
    project: str
    stored: bool
    open_alerts: int | None
    warning: str | None


class RunSummarySchema(BaseModel):
    """Describes a run with the counts of its results in place of the results."""

    id: str
    started: datetime
    commit: Commit | None
    branch: str
    dirty: bool
    variant: str
    machine: str
    problem: str
    results: dict[Status, int]


class RunsSchema(BaseModel):
    """Describes the answer of GET /runs."""

    project: str
    total: int
    runs: list[RunSummarySchema]


class BaselineSchema(BaseModel):
    """Describes the answer of GET /baseline."""

    project: str
    commit: str | None
    distance: int | None
    measured: list[str]
    runs: list[RunFileSchema]


class SeriesSchema(BaseModel):
    """Describes one series, without its values."""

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


class SeriesListSchema(BaseModel):
    """Describes the answer of GET /series."""

    project: str
    total: int
    series: list[SeriesSchema]


class PointSchema(BaseModel):
    """Describes a series' value at one commit."""

    commit: str
    date: datetime
    value: float
    low: float
    high: float


class HistorySchema(SeriesSchema):
    """Describes the answer of GET /series/{id}."""

    total: int
    points: list[PointSchema]


class RatioSchema(BaseModel):
    """Describes head / base, with its confidence interval."""

    value: float
    low: float
    high: float


class RowSchema(SeriesSchema):
    """Describes one series in a comparison."""

    base: float | None
    head: float | None
    verdict: Verdict
    ratio: RatioSchema | None
    note: str


class SideSchema(BaseModel):
    """Describes the base or the head of a comparison."""

    commit: Commit | None
    runs: list[str]
    dirty: bool
    variant: str | None = None


class OutcomeSchema(BaseModel):
    """Describes a benchmark that failed or was newly skipped in a comparison."""

    benchmark: str
    status: Status
    reason: str


class ComparisonSchema(BaseModel):
    """Describes the answer of GET /compare."""

    base: SideSchema
    head: SideSchema
    counts: dict[Verdict, int]
    rows: list[RowSchema]
    outcomes: list[OutcomeSchema]


class FindingSchema(BaseModel):
    """Describes one finding of an alert."""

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


class TriageSchema(BaseModel):
    """Describes one entry in an alert's triage."""

    state: State
    note: str
    link: str
    time: datetime
    sets: list[str]


class CandidateSchema(BaseModel):
    """Describes a commit that may have caused an alert."""

    sha: str
    measured: bool


class ExplanationSchema(BaseModel):
    """Describes why one benchmark of an alert changed."""

    benchmark: str
    target: str
    variant: str
    base: str
    head: str
    benchmark_edited: bool
    summary: list[str]
    blames: list[Blame]
    diffs: list[ArtifactDiff]
    first_stage: str | None
    decisions: list[str]
    first_change: ProgramChange | None
    same_code: bool | None
    has_artifacts: bool


class WhySchema(BaseModel):
    """Describes all that is known about the cause of an alert."""

    benchmarks: list[ExplanationSchema]
    unexplained: int
    packages: dict[str, dict[str, str | None]]
    facts: dict[str, dict[str, str | None]]
    machines: list[dict[str, Machine]]


class AlertSchema(BaseModel):
    """Describes one alert."""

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
    triage: list[TriageSchema]
    candidates: list[CandidateSchema]
    findings: list[FindingSchema]
    why: WhySchema | None = None


class AlertsSchema(BaseModel):
    """Describes the answer of GET /alerts."""

    project: str
    branch: str | None
    counts: dict[State, int]
    total: int
    alerts: list[AlertSchema]
    unstable: list[FindingSchema]
