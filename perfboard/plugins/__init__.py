"""Holds the plugin system and every built-in plugin, and exports what a plugin is written with: `hookimpl` and `Offer`.

`hookspecs` declares the hooks, `builtin` answers them for perfboard's own features, and `registry` collects the answers
of all installed plugins. A kind of plugin that needs more has a module or package of its own here.

A plugin's hook returns `Offer`s, each of which names one thing that the plugin provides, such as an importer.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from perfboard.plugins.hookspecs import Offer, hookimpl

__all__ = ["Offer", "hookimpl"]


def __getattr__(name: str) -> Any:
    """Imports the hooks on first use. Every pytest session imports this package, and most never need them."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from perfboard.plugins import hookspecs

    return getattr(hookspecs, name)
