"""What a notifier makes its message from."""

from perfboard.plugins.notifiers.notification import Notification

__all__ = ["Notification"]
