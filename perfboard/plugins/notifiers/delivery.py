"""Delivers each confirmed open alert to each destination once, and retries a failed delivery the next time."""

import contextlib
import json
import re
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from perfboard.analysis.alerts.updating import AlertUpdate
from perfboard.client.http import HttpError, RetryPolicy, send, with_retries
from perfboard.plugins.notifiers.notification import Notification, notification_of
from perfboard.plugins.registry import RegistryEntry, registry
from perfboard.results.alerts import Certainty, State

MAX_SEPARATE_MESSAGES = 5  # the rest share one message: a first import of years of history can raise hundreds
TIMEOUT = 10.0  # seconds without an answer
# A message that is posted twice appears twice. A longer pause than this is left to the next run.
_RETRY_POLICY = RetryPolicy(retries=1, max_wait=30, is_idempotent=False)


class DeliveryError(HttpError):
    """Says that a message was not delivered. It never holds any part of the address, which is a secret."""

    @property
    def is_about_the_message(self) -> bool:
        """Says whether the destination refused this message, and so may still take others."""
        return self.http_status in (400, 413, 422)


@dataclass(frozen=True)
class Destination:
    """Pairs a notifier with the address that its messages go to.

    Its `name` is that of the environment variable, so nothing that is stored says anything about the address.
    """

    name: str
    notifier: RegistryEntry
    url: str = field(repr=False)

    def notify(self, notification: Notification, is_first: bool) -> None:
        """Sends one message, after the notifier's pause unless it is the first. Raises DeliveryError."""
        if (notifier := self.notifier.value) is not None:
            with self.notifier.guarded(DeliveryError, secret=self.url), contextlib.redirect_stdout(sys.stderr):
                time.sleep(0 if is_first else getattr(notifier, "PAUSE", 0))
                getattr(notifier, "send", post)(self.url, notifier.message(notification))
                return
        raise DeliveryError(f"plugin {self.notifier.plugin.name} is broken")


def post(url: str, document: object) -> None:
    """Posts a document as JSON, which is how a notifier without a `send` of its own delivers."""
    body, headers = json.dumps(document).encode(), {"Content-Type": "application/json"}

    def post_once() -> None:
        response = send("POST", url, headers=headers, body=body, timeout=TIMEOUT, max_bytes=0)
        if not 200 <= response.status < 300:
            problem = f"the answer was HTTP {response.status}"
            raise HttpError(problem, response.status, response.is_temporary_failure, response.retry_after)

    try:
        with_retries(post_once, _RETRY_POLICY)
    except HttpError as error:
        raise DeliveryError(str(error), error.http_status) from None


@dataclass
class Delivery:
    """Counts the alerts that one destination was and was not told of."""

    destination: str
    sent: int = 0  # alerts
    failed: int = 0
    problem: str = ""


def destinations(environment: Mapping[str, str]) -> list[Destination]:
    """Returns a destination for each PERFBOARD_NAME_URL variable that names a notifier.

    An empty variable is ignored, since that is what CI makes of a secret that is not set.
    """
    found = []
    for variable, url in sorted(environment.items()):
        named = re.fullmatch(r"PERFBOARD_(\w+?)_URL(_\w+)?", variable)
        if named and url.strip() and (notifier := _notifier(named[1])):
            found.append(Destination(variable, notifier, url.strip()))
    return found


def _notifier(spelling: str) -> RegistryEntry | None:
    """Finds a notifier by its name as a variable spells it: in capitals, with _ for -."""
    available = (entry for entry in registry().entries("notifiers") if not entry.missing)
    return next((entry for entry in available if entry.name.upper().replace("-", "_") == spelling), None)


def deliver(update: AlertUpdate, to: list[Destination]) -> Iterator[Delivery]:
    """Sends each destination the confirmed open alerts that are new to it, and records them as sent in the store."""
    project = update.project
    due = [alert for alert in update.alerts if alert.state is State.OPEN and alert.certainty is Certainty.CONFIRMED]
    for destination in to:
        unsent = [alert for alert in due if alert.notification_key(destination.name) not in alert.notified]
        batches = [[alert] for alert in unsent[:MAX_SEPARATE_MESSAGES]] + [unsent[MAX_SEPARATE_MESSAGES:]]
        delivery = Delivery(destination.name)
        for number, batch in enumerate(filter(None, batches)):
            try:
                destination.notify(notification_of(project, batch), is_first=not number)
            except DeliveryError as error:
                delivery.problem = str(error)
                if error.is_about_the_message:  # one bad message must not hold up the others every night
                    continue
                break
            project.store.alerts(project.name).add_notified({a.id: a.notification_key(destination.name) for a in batch})
            delivery.sent += len(batch)
        delivery.failed = len(unsent) - delivery.sent
        yield delivery
