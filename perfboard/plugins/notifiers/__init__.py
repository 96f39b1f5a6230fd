"""Tells people and programs about new alerts. A notifier is a plugin that turns a `Notification` into a message."""

from perfboard.plugins.notifiers.notification import Notification

__all__ = ["Notification"]
