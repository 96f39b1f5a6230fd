"""Formats a notification as JSON for another program to read."""

from typing import Any

from perfboard.plugins.notifiers.notification import Notification


def message(notification: Notification) -> dict[str, Any]:
    """Returns the document that is posted to PERFBOARD_WEBHOOK_URL."""
    return {
        "format": "perfboard-notification",
        "version": 1,
        "project": notification.project,
        "branch": notification.branch,
        "summary": "\n".join(notification.lines),
        "alerts": notification.alerts,
    }
