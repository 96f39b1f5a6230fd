"""Implements `perfboard alerts`, which lists, shows and triages alerts."""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING, Annotated

import typer

from perfboard.cli.options import Db, Format, OutputFormat, ProjectName
from perfboard.cli.output import console, echo, print_json
from perfboard.cli.stores import open_project
from perfboard.config import load_config
from perfboard.errors import MeasurementError, PerfboardError
from perfboard.results.alerts import Alert, State

if TYPE_CHECKING:
    from perfboard.analysis.project import Project


class TriageState(enum.StrEnum):
    """Lists the states that `--set` takes. Only the analysis can withdraw an alert."""

    OPEN = State.OPEN
    ACKNOWLEDGED = State.ACKNOWLEDGED
    ACCEPTED = State.ACCEPTED
    FALSE_ALARM = State.FALSE_ALARM
    FIXED = State.FIXED


def alerts(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[ALERT]...", help="An alert's number, or its commit.")
    ] = None,
    decision: Annotated[TriageState | None, typer.Option("--set", help="Put the named alerts in this state.")] = None,
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="Give them this note.")] = None,
    link: Annotated[str | None, typer.Option(metavar="URL", help="Give them this link, to an issue or a fix.")] = None,
    states: Annotated[
        list[State] | None,
        typer.Option("--state", metavar=f"<{'|'.join(State)}>", help="List the alerts in this state; may be repeated."),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Also list closed alerts; of a named one, print every diff whole.")
    ] = False,
    reanalyse: Annotated[
        bool, typer.Option("--reanalyse", help="Analyse whole histories anew. Triage is kept.")
    ] = False,
    db: Db = None,
    project: ProjectName = None,
    output_format: OutputFormat = Format.TEXT,
) -> None:
    """List the alerts, show why one was raised, or triage it.

    It lists those that are open or acknowledged, worst first. Listing and showing exit with 1 if a confirmed
    regression is open, and with 3 if a failure is.

    \b
    Examples:
      perfboard alerts
      perfboard alerts 3
      perfboard alerts 3 --set accepted --note "the price of exact rounding"
    """
    from perfboard.analysis.alerts.triage import exit_status, find_alert, triage
    from perfboard.analysis.alerts.updating import update_alerts
    from perfboard.analysis.project import choose_project
    from perfboard.runner.git import commands
    from perfboard.store import ResultStore

    deciding = (decision, note, link) != (None, None, None)
    if deciding and not names:
        raise PerfboardError("name the alert to triage, as in `perfboard alerts 3 --set accepted`")
    if states and names:
        raise PerfboardError("--state chooses which alerts to list; to change one's state, use --set")
    config = load_config(db=db)
    with ResultStore(config.db, create=False) as store:
        update = update_alerts(open_project(store, choose_project(store, project, config.project), config), reanalyse)
        chosen = update.project
        named = [find_alert(update.alerts, name, commands.resolve(config.root, name)) for name in names or ()]
        if deciding:
            state = State(decision) if decision else None
            numbers = dict.fromkeys(alert.id for alert in named)
            _print_triaged(chosen, [triage(chosen, number, state, note, link) for number in numbers], output_format)
            return
        if named:
            _print_details(chosen, named, everything, output_format)
            raise typer.Exit(exit_status(named))
        wanted = states or [state for state in State if everything or not state.is_closed]
        _print_list(chosen, update.alerts, [alert for alert in update.alerts if alert.state in wanted], output_format)
    if not chosen.trend:
        raise MeasurementError(
            f"no run is on {chosen.branch or 'a branch'} yet; record one with `perfboard run` on a clean checkout"
        )
    raise typer.Exit(exit_status(update.alerts))


def _print_list(project: Project, known: list[Alert], listed: list[Alert], output_format: Format) -> None:
    """Prints the `listed` alerts, the exact metrics that vary between runs, and a count of all `known` alerts."""
    from perfboard.analysis.findings.exact import unstable_findings
    from perfboard.report import alert_text, json, terminal, text

    varying = unstable_findings(project.store.alerts(project.name).tracks())
    if output_format is Format.JSON:
        print_json(json.alerts_document(project, known, listed, varying))
        return
    terminal.print_alerts(console(), project, listed)
    for finding in varying:
        echo(f"unstable: {alert_text.instability(project, finding)}")
    scope = f"{text.plural(len(project.trend), 'measured commit')} of {project.branch or 'the history'}"
    hints = []
    if listed:
        hints.append("`perfboard alerts NUMBER` shows why")
    if len(listed) < len(known):
        hints.append("--all lists them all")
    summary = f"{alert_text.tally(known)}, in {scope}"
    echo(f"{summary} ({'; '.join(hints)})" if hints else summary)


def _print_details(project: Project, named: list[Alert], everything: bool, output_format: Format) -> None:
    from perfboard.analysis.why.explanations import MAX_BENCHMARKS, explain_alert
    from perfboard.report import json, terminal

    explained = [(a, explain_alert(project, a, len(a.findings) if everything else MAX_BENCHMARKS)) for a in named]
    if output_format is Format.JSON:
        print_json({"alerts": [json.alert_document(project, alert, why) for alert, why in explained]})
        return
    for alert, why in explained:
        terminal.print_alert(console(), project, alert, why, everything)


def _print_triaged(project: Project, triaged: list[Alert], output_format: Format) -> None:
    from perfboard.report import alert_text, json

    if output_format is Format.JSON:
        print_json({"alerts": [json.alert_document(project, alert) for alert in triaged]})
        return
    for alert in triaged:
        echo(f"alert {alert.id} is {alert_text.status(alert)}: {alert.commit[:8]}  {alert_text.title(project, alert)}")
