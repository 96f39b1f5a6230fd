"""Delivers each confirmed open alert to each destination once, and retries a failed delivery the next time."""

import contextlib
import re
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from perfboard.analysis.alerts.updating import Update
from perfboard.plugins.notifiers.notification import Notification, notification_of
from perfboard.plugins.notifiers.posting import DeliveryError, post
from perfboard.plugins.registry import RegistryEntry, registry
from perfboard.results.alerts import Certainty, State

MAX_SEPARATE_MESSAGES = 5  # the rest share one message: a first import of years of history can raise hundreds


@dataclass(frozen=True)
class Destination:
    """It is known by the name of its variable, so nothing that is stored says anything about the address."""

    name: str
    notifier: RegistryEntry
    url: str = field(repr=False)

    def tell(self, notification: Notification, is_first: bool) -> None:
        """Raises DeliveryError."""
        if (notifier := self.notifier.value) is not None:
            with self.notifier.guarded(DeliveryError, secret=self.url), contextlib.redirect_stdout(sys.stderr):
                time.sleep(0 if is_first else getattr(notifier, "PAUSE", 0))
                getattr(notifier, "send", post)(self.url, notifier.message(notification))
                return
        raise DeliveryError(f"plugin {self.notifier.plugin.name} is broken")


@dataclass
class Delivery:
    destination: str
    sent: int = 0  # alerts
    failed: int = 0
    problem: str = ""


def destinations(environment: Mapping[str, str]) -> list[Destination]:
    """An empty variable is none: that is what CI makes of a secret that is not set."""
    found = []
    for variable, url in sorted(environment.items()):
        named = re.fullmatch(r"PERFBOARD_(\w+?)_URL(_\w+)?", variable)
        if named and url.strip() and (notifier := _notifier(named[1])):
            found.append(Destination(variable, notifier, url.strip()))
    return found


def _notifier(spelling: str) -> RegistryEntry | None:
    """By its name as a variable spells it."""
    available = (entry for entry in registry().entries("notifiers") if not entry.missing)
    return next((entry for entry in available if entry.name.upper().replace("-", "_") == spelling), None)


def deliver(update: Update, to: list[Destination]) -> Iterator[Delivery]:
    project = update.project
    due = [alert for alert in update.alerts if alert.state is State.OPEN and alert.certainty is Certainty.CONFIRMED]
    for destination in to:
        untold = [alert for alert in due if alert.notification_key(destination.name) not in alert.notified]
        batches = [[alert] for alert in untold[:MAX_SEPARATE_MESSAGES]] + [untold[MAX_SEPARATE_MESSAGES:]]
        delivery = Delivery(destination.name)
        for number, batch in enumerate(filter(None, batches)):
            try:
                destination.tell(notification_of(project, batch), is_first=not number)
            except DeliveryError as error:
                delivery.problem = str(error)
                if error.is_about_the_message:  # which must not hold up the others, night after night
                    continue
                break
            project.store.alerts(project.name).add_notified({a.id: a.notification_key(destination.name) for a in batch})
            delivery.sent += len(batch)
        delivery.failed = len(untold) - delivery.sent
        yield delivery
