"""Makes an alert's triage form and its list of decisions, and holds the dashboard's only callback that writes.

To *triage* an alert is to set its state, such as "accepted", or to add a note or a link. The form sends the alert's
*fingerprint*, a hash of what it showed, so that a decision is refused if the alert has changed meanwhile.
"""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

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
OUTCOME_ID = "triage-outcome"  # the server recognises the callback that writes by this output


class _Button(NamedTuple):
    """Describes a button of the form, and the state that it sets, if any."""

    state: State | None
    label: str
    tooltip: str


# By the id that a request names.
_BUTTONS = {
    "acknowledge": _Button(State.ACKNOWLEDGED, "Acknowledge", "Someone is on it"),
    "accept": _Button(State.ACCEPTED, "Accept", "The cost is intended"),
    "false-alarm": _Button(State.FALSE_ALARM, "False alarm", "Nothing got worse"),
    "fix": _Button(State.FIXED, "Mark fixed", "It has been mended"),
    "reopen": _Button(State.OPEN, "Reopen", "Nobody has decided after all"),
    "note": _Button(None, "Save note", "Keeps the state as it is"),
}


def card(alert: Alert, site: Site) -> Any:
    """Returns the form, or how to get at it if the visitor may not triage, above the decisions so far."""
    history = html.Div(_history(alert), id="triage-history")
    if site.sign_in:
        sign_in = parts.sign_in("Sign in", site.sign_in)
        return parts.card("Triage", parts.muted([sign_in, " with a write token to triage."]), history)
    if not site.triage:
        advice = f"Triage is switched off here. Use `perfboard alerts {alert.id} --set STATE`."
        return parts.card("Triage", parts.muted(parts.with_code(advice)), history)
    buttons = [
        html.Button(button.label, id={"triage": name}, title=button.tooltip, className="button")
        for name, button in _BUTTONS.items()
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
    """Returns the list of an alert's triage entries, newest first."""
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
    """Returns the alert's number, the state, the note, the link and the fingerprint in a request from triage.js."""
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
            return number, _BUTTONS[button].state, note.strip(), link.strip(), fields.get("seen")
    raise PerfboardError("that is not a decision about an alert")


def register(app: Dash, snapshots: SnapshotCache, is_allowed: Callable[[], bool]) -> None:
    """Adds the form's callbacks. A read-only dashboard does not call this, and so has no way to write."""
    clicks = Input({"triage": ALL}, "n_clicks")
    shown = [Field(name, "value") for name in ("triage-alert", "triage-seen")]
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
