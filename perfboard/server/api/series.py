"""Defines the routes that read measurements: series, their histories, and comparisons."""

from pydantic import Field

from perfboard.analysis.compare.commits import compare
from perfboard.analysis.compare.sides import find_side
from perfboard.errors import PerfboardError
from perfboard.policy import accepts, matches
from perfboard.report.json import comparison_document, series_document
from perfboard.results.json import to_jsonable
from perfboard.server.api import schemas
from perfboard.server.api.routes import Document, PagedQuery, ProjectQuery, Route, readable_project
from perfboard.server.errors import RequestError
from perfboard.server.projects import ServedProjects


class SeriesQuery(PagedQuery):
    """Holds the parameters of GET /series."""

    benchmark: str | None = Field(None, max_length=1000, description="A name, or a pattern with * and ?.")
    metric: str | None = Field(None, max_length=1000, description="A name, or a pattern with * and ?.")
    compiler: str | None = None
    target: str | None = None
    variant: str | None = None


class HistoryQuery(PagedQuery):
    """Holds the parameters of GET /series/{id}."""

    id: int


class CompareQuery(ProjectQuery):
    """Holds the parameters of GET /compare."""

    base: str = Field(description="A stored branch, or the start of a hash or of a run's id.")
    head: str = Field(description="The same.")


def list_series(projects: ServedProjects, query: SeriesQuery) -> Document:
    """Returns one page of the series that match the query. Series that an alias joins are listed once."""
    project = projects.current(readable_project(projects, query)).project
    labels = query.model_dump(include={"compiler", "target", "variant"}, exclude_none=True)
    chosen = [
        series
        for series in sorted(set(project.series.values()), key=lambda series: (series.order, series.id))
        if query.benchmark is None or accepts(query.benchmark, series.benchmark)
        if query.metric is None or matches(query.metric, series.metric)
        if all(getattr(series, name) == label for name, label in labels.items())
    ]
    return {"project": project.name, "total": len(chosen), "series": list(map(series_document, query.page(chosen)))}


def get_series(projects: ServedProjects, query: HistoryQuery) -> Document:
    """Returns a series with one page of its points, one for each measured commit of the tracked branch."""
    snapshot = projects.current(readable_project(projects, query))
    if (series := snapshot.project.series.get(query.id)) is None:
        raise RequestError(404, "not-found", f"project {snapshot.project.name} has no series {query.id}")
    history = snapshot.histories_of([series.id]).get(series.id)
    points = history.points if history else []
    listed = [
        {"commit": p.commit.sha, "date": to_jsonable(p.commit.date), "value": p.value, "low": p.low, "high": p.high}
        for p in query.page(points)
    ]
    return series_document(series) | {"total": len(points), "points": listed}


def get_comparison(projects: ServedProjects, query: CompareQuery) -> Document:
    snapshot = projects.current(readable_project(projects, query))
    try:
        base, head = (find_side(snapshot.project, name) for name in (query.base, query.head))
    except PerfboardError as error:
        raise RequestError(404, "not-found", str(error)) from None
    return comparison_document(compare(snapshot.project, base, head, recent=snapshot.recent))


ROUTES = (
    Route(
        "GET",
        "/series",
        list_series,
        schemas.SeriesListSchema,
        SeriesQuery,
        summary="The series of a project, in order of name.",
    ),
    Route(
        "GET",
        "/series/{id}",
        get_series,
        schemas.HistorySchema,
        HistoryQuery,
        summary="One series along the trend line, oldest first, with a point for each commit.",
    ),
    Route(
        "GET",
        "/compare",
        get_comparison,
        schemas.ComparisonSchema,
        CompareQuery,
        summary="Two measured commits side by side, as by `perfboard compare --format json`.",
    ),
)
