"""What plugins are written with: `hookimpl` and `Offer` here, and a module for each kind that needs more."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from perfboard.plugins.hookspecs import Offer, hookimpl

__all__ = ["Offer", "hookimpl"]


def __getattr__(name: str) -> Any:
    """Every pytest session imports this package, and most never need the hooks."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from perfboard.plugins import hookspecs

    return getattr(hookspecs, name)
