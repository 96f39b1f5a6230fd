"""Keeps Python's garbage collector out of the way of a compilation."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Compiling makes so many objects that Python would walk all of a large process's several times."""
    was_enabled = gc.isenabled()
    if was_enabled:  # or a thread might switch it off just after another has switched it on again
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
