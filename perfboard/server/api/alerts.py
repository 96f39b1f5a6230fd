"""Defines the routes that list, explain and triage alerts."""

from typing import Literal

from pydantic import Field

from perfboard.analysis.alerts.triage import AlertChangedError, triage
from perfboard.analysis.why.explanations import MAX_BENCHMARKS, explain_alert
from perfboard.report.json import alert_document, alerts_document
from perfboard.results.alerts import Alert, State
from perfboard.server.api import schemas
from perfboard.server.api.routes import Document, PagedQuery, ProjectQuery, Route, StrictModel, readable_project
from perfboard.server.errors import RequestError
from perfboard.server.projects import ServedProjects
from perfboard.ui.snapshot import ProjectSnapshot
from perfboard.ui.triage_form import MAX_TEXT


class AlertsQuery(PagedQuery):
    """Holds the parameters of GET /alerts."""

    state: State | Literal["all"] | None = Field(None, description="Else those that are open or acknowledged.")


class AlertQuery(ProjectQuery):
    """Holds the parameters of the routes about one alert."""

    id: int


class DecisionSchema(StrictModel):
    """Holds the body of a request to triage an alert. A field that is left out stays as it was."""

    state: State | None = None
    note: str | None = Field(None, max_length=MAX_TEXT)
    link: str | None = Field(None, max_length=MAX_TEXT, description="An http or https address.")
    fingerprint: str | None = Field(
        None, description="The alert's, as you saw it. If it has changed, the answer is 409."
    )


def list_alerts(projects: ServedProjects, query: AlertsQuery) -> Document:
    """Returns one page of the alerts in the chosen state, by default of those that are not closed."""
    snapshot = projects.current(readable_project(projects, query))
    known = snapshot.alerts
    if query.state:
        chosen = [alert for alert in known if query.state in ("all", alert.state)]
    else:
        chosen = [alert for alert in known if not alert.state.is_closed]
    listed = alerts_document(snapshot.project, known, query.page(chosen), snapshot.unstable)
    return listed | {"total": len(chosen)}


def get_alert(projects: ServedProjects, query: AlertQuery) -> Document:
    snapshot = projects.current(readable_project(projects, query))
    alert = _find_alert(snapshot, query.id)
    return alert_document(snapshot.project, alert, explain_alert(snapshot.project, alert, MAX_BENCHMARKS))


def triage_alert(projects: ServedProjects, query: AlertQuery, decision: DecisionSchema) -> Document:
    """Adds a triage entry to an alert, and returns the alert as it then is."""
    name = readable_project(projects, query)
    projects.access.visitor().require_triage(name)
    if not decision.model_dump(exclude={"fingerprint"}, exclude_none=True):
        raise RequestError(400, "bad-request", "give a state, a note or a link")
    projects.store.require_current()
    snapshot = projects.current(name)
    given = decision.state, decision.note, decision.link, decision.fingerprint
    try:
        alert = triage(snapshot.project, _find_alert(snapshot, query.id).id, *given)
    except AlertChangedError as error:
        raise RequestError(409, "alert-changed", str(error)) from None
    return alert_document(projects.current(name).project, alert)


def _find_alert(snapshot: ProjectSnapshot, number: int) -> Alert:
    if (alert := next((alert for alert in snapshot.alerts if alert.id == number), None)) is None:
        raise RequestError(404, "not-found", f"project {snapshot.project.name} has no alert {number}")
    return alert


ROUTES = (
    Route(
        "GET",
        "/alerts",
        list_alerts,
        schemas.AlertsSchema,
        AlertsQuery,
        summary="A project's alerts, worst first, as by `perfboard alerts --format json`.",
    ),
    Route(
        "GET", "/alerts/{id}", get_alert, schemas.AlertSchema, AlertQuery, summary="One alert, with its explanation."
    ),
    Route(
        "POST",
        "/alerts/{id}/triage",
        triage_alert,
        schemas.AlertSchema,
        AlertQuery,
        DecisionSchema,
        summary="Records a decision about an alert.",
    ),
)
