"""The message for a program: the notification as JSON."""

from typing import Any

from perfboard.plugins.notifiers.notification import Notification


def message(notification: Notification) -> dict[str, Any]:
    return {
        "format": "perfboard-notification",
        "version": 1,
        "project": notification.project,
        "branch": notification.branch,
        "summary": "\n".join(notification.lines),
        "alerts": notification.alerts,
    }
