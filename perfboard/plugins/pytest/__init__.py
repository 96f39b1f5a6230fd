"""Holds perfboard's pytest plugin; start at `plugin.py`. `Perf` is the type of its `perf` fixture."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from perfboard.plugins.pytest.fixture import Perf

__all__ = ["Perf"]


def __getattr__(name: str) -> Any:
    """Imports `Perf` on first use. Every pytest session imports this package, and most never use the fixture."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from perfboard.plugins.pytest.fixture import Perf

    return Perf
