"""Opens the store and its projects for a command, and updates, prints and sends the alerts once it has stored runs.

Each function imports what it needs, so that `--help` loads neither SQLAlchemy nor the analysis.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from perfboard.cli.output import console, echo, warn
from perfboard.config import Config

if TYPE_CHECKING:
    from perfboard.analysis.alerts.updating import AlertUpdate
    from perfboard.analysis.project import Project
    from perfboard.plugins.notifiers.delivery import Delivery
    from perfboard.store import ResultStore

LISTED_ALERTS = 10  # the most alerts that are printed after a run or an import, which can raise hundreds


def open_store(config: Config, no_code: bool) -> ResultStore:
    """Opens the existing store. With `no_code`, it gives no artifacts."""
    from perfboard.store.store import ResultStore, StoreWithoutArtifacts

    return (StoreWithoutArtifacts if no_code else ResultStore)(config.db, create=False)


def open_project(store: ResultStore, name: str, config: Config) -> Project:
    from perfboard.plugins import projects

    return projects.open_project(store, name, config)


def try_update_alerts(store: ResultStore, project: str, config: Config) -> AlertUpdate | None:
    """Updates a project's alerts, or warns and returns None. The runs are stored, so the next command can catch up."""
    from perfboard.analysis.alerts.updating import update_alerts
    from perfboard.store import StoreError

    try:
        return update_alerts(open_project(store, project, config))
    except StoreError as error:
        warn(f"warning: the alerts were not updated: {error}")
        return None


def print_alert_changes(update: AlertUpdate | None) -> None:
    from perfboard.report import alert_text, terminal

    if update and update.alerts:
        print()
        terminal.print_alerts(console(), update.project, update.changed[:LISTED_ALERTS])
        news = f"{len(update.changed)} new or changed; now {alert_text.tally(update.alerts)}"
        echo(f"alerts of {update.project.name}: {news} (`perfboard alerts` lists them)")


def notify(store: ResultStore, project: str, config: Config) -> list[Delivery]:
    """Sends new alerts to the destinations in the environment. A failure only warns, and the next run tries again."""
    from perfboard.analysis.alerts.updating import update_alerts
    from perfboard.plugins.notifiers.delivery import deliver, destinations
    from perfboard.report.text import plural
    from perfboard.store import StoreError

    if not (to := destinations(os.environ)):
        return []
    try:
        deliveries = list(deliver(update_alerts(open_project(store, project, config)), to))
    except StoreError as error:
        warn(f"warning: notifying stopped: {error}")
        return []
    for delivery in deliveries:
        if delivery.sent:
            warn(f"{delivery.destination} was told of {plural(delivery.sent, 'alert')}")
        if delivery.failed:
            missed = f"{delivery.destination} was not told of {plural(delivery.failed, 'alert')}"
            warn(f"warning: {missed}: {delivery.problem}; the next run tries again")
    return deliveries
