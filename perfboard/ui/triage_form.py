"""An alert's triage: the form, the decisions so far, and the dashboard's one callback that writes."""

import json
from collections.abc import Callable
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Dash, Input, Output, html, no_update
from dash import State as Field
from dash.exceptions import PreventUpdate

from perfboard.analysis.alerts.triage import triage
from perfboard.errors import PerfboardError
from perfboard.report import alert_text
from perfboard.results.alerts import Alert, State, Triage
from perfboard.results.model import MAX_NUMBER
from perfboard.ui import controls, parts
from perfboard.ui.page import Site
from perfboard.ui.snapshot import SnapshotCache

MAX_TEXT = 10_000  # characters of a note or a link
OUTCOME_ID = "triage-outcome"  # by this output a server knows the callback that writes
_BUTTONS = {
    "Acknowledge": (State.ACKNOWLEDGED, "Someone is on it"),
    "Accept": (State.ACCEPTED, "The cost is intended"),
    "False alarm": (State.FALSE_ALARM, "Nothing got worse"),
    "Mark fixed": (State.FIXED, "It has been mended"),
    "Reopen": (State.OPEN, "Nobody has decided after all"),
    "Save note": (None, "Keeps the state as it is"),
}


def card(alert: Alert, site: Site) -> Any:
    history = html.Div(_history(alert), id="triage-history")
    if site.sign_in:
        sign_in = parts.sign_in("Sign in", site.sign_in)
        return parts.card("Triage", parts.muted([sign_in, " with a write token to triage."]), history)
    if not site.triage:
        advice = f"Triage is switched off here. Use `perfboard alerts {alert.id} --set STATE`."
        return parts.card("Triage", parts.muted(parts.with_code(advice)), history)
    buttons = [
        html.Button(label, id={"triage": label}, title=meaning, className="button")
        for label, (_, meaning) in _BUTTONS.items()
    ]
    form = [
        # A dcc.Store would bring back the last page's request, which would then be carried out again.
        html.Data(id="triage-alert", value=str(alert.id), hidden=True),
        html.Data(id="triage-seen", value=alert.fingerprint, hidden=True),
        html.Data(id="triage-request", hidden=True),
        dmc.Textarea(id="triage-note", label="Note", value=alert.note, placeholder="What was decided, and why"),
        dmc.TextInput(id="triage-link", label="Link", value=alert.link, placeholder="An issue or a pull request"),
        html.Div(buttons, className="decisions"),
        html.Div(id=OUTCOME_ID, role="status"),
    ]
    return parts.card("Triage", html.Div(form, className="triage live-only"), history)


def _history(alert: Alert) -> Any:
    """Newest first."""
    items = [
        html.Li(
            [
                html.P([html.B(_entry_heading(entry))]),
                parts.muted(parts.timestamp(entry.time)),
                html.P(entry.note, className="note"),
                html.P(parts.external_link(entry.link, entry.link)) if entry.link else None,
            ]
        )
        for entry in reversed(alert.triage)
    ]
    return [html.H3("History", className="divider"), html.Ul(items, className="entries")] if items else None


def _entry_heading(entry: Triage) -> str:
    label = alert_text.entry_label(entry)
    return f"{alert_text.MARKS[entry.state]} {label}" if "state" in entry.sets else label


def _parse_request(request: str) -> tuple[int, State | None, str, str, str | None]:
    try:
        fields = json.loads(request)
    except (TypeError, ValueError, RecursionError):
        fields = None
    match fields:
        case {"alert": int(number), "button": str(button), "note": str(note), "link": str(link)} if (
            button in _BUTTONS and 0 < number <= MAX_NUMBER
        ):
            if max(len(note.strip()), len(link.strip())) > MAX_TEXT:
                raise PerfboardError(f"a note or a link has at most {MAX_TEXT:,} characters")
            return number, _BUTTONS[button][0], note.strip(), link.strip(), fields.get("seen")
    raise PerfboardError("that is not a decision about an alert")


def register(app: Dash, snapshots: SnapshotCache, is_allowed: Callable[[], bool]) -> None:
    """A dashboard that is read-only does not call this, and so has no way to write."""
    clicks, shown = (
        Input({"triage": ALL}, "n_clicks"),
        [Field(name, "value") for name in ("triage-alert", "triage-seen")],
    )
    controls.clientside_callback(app, "triage.request", Output("triage-request", "value"), clicks, *shown)

    @app.callback(
        [Output(name, "children") for name in (OUTCOME_ID, "alert-state", "triage-history")],
        Input("triage-request", "value"),
        prevent_initial_call=True,
    )
    def decide(request: str | None) -> list[Any]:
        if not request:
            raise PreventUpdate
        try:
            if not is_allowed():
                raise PerfboardError("triage needs a write token")
            alert = triage(snapshots.current().project, *_parse_request(request))
        except PerfboardError as error:
            return [html.P(f"✗ Not saved: {error}", className="worse"), no_update, no_update]
        saved = html.P(f"✓ Saved. It is now {alert_text.status(alert)}.", className="better")
        return [saved, parts.state_badge(alert), _history(alert)]
