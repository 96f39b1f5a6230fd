"""Formats a notification for Slack's incoming webhooks."""

import html
from typing import Any

from perfboard.plugins.notifiers.notification import Notification

PAUSE = 1.0  # Slack allows one message a second
MAX_TEXT = 3000  # characters, once escaped: the least of Slack's limits on a text


def message(notification: Notification) -> dict[str, Any]:
    """Returns the message as plain text. If it is too long, lines are dropped before the last one."""
    # Mentions and links need &, < or >. Slack has no escape for * and _, so its markup is switched off.
    *lines, last = (html.escape(line, quote=False) for line in notification.lines)
    text = "\n".join([*lines, last])
    while len(text) > MAX_TEXT:
        lines.pop()
        text = "\n".join([*lines, "…", last])
    return {"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
