"""Pauses Python's garbage collector during a compilation."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Turns the collector off inside the block.

    Compiling makes so many objects that the collector would otherwise scan all objects of a large process several
    times.
    """
    was_enabled = gc.isenabled()
    if was_enabled:  # otherwise this could undo another thread's `gc.enable()` for good
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
