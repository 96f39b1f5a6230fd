"""perfboard tells a team which commit made things slower, and why."""

from __future__ import annotations

TYPE_CHECKING = False  # importing typing would take longer than all the rest
if TYPE_CHECKING:
    from os import PathLike

    from perfboard.api import OpenStore

__version__ = "0.1.0"
__all__ = ["OpenStore", "__version__"]  # `open` is left out, so that `import *` does not hide the built-in


def open(db: str | PathLike[str] | None = None, project: str | None = None) -> OpenStore:
    """Opens a store, whose `results()`, `runs()`, `alerts()` and `findings()` are pandas frames.

    `db` is a path or an SQLAlchemy URL, by default the store that the commands would use here. It must exist. Without
    `project`, the frames hold every project.
    """
    from perfboard.api import OpenStore

    return OpenStore(db, project)


if not TYPE_CHECKING:  # a type checker that saw `__getattr__` would accept any attribute of the module

    def __getattr__(name: str) -> object:
        """Imports `OpenStore` only when it is asked for, because it brings pandas and SQLAlchemy with it."""
        if name != "OpenStore":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from perfboard.api import OpenStore

        return OpenStore
