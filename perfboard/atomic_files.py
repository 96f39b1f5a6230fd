"""Makes files that appear whole or not at all."""

import contextlib
import os
from pathlib import Path


def write_atomically(path: Path, data: bytes, *, replace: bool) -> bool:
    """Makes its folder too. False, with nothing changed, if the file is there and is not to be replaced."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(16).hex()}")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave the name with nothing behind it
        return move_into_place(partial, path, replace=replace)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def move_into_place(partial: Path, path: Path, *, replace: bool) -> bool:
    """Without `replace`, only the first of several processes gets the name. `partial` may stay behind."""
    if not replace:
        try:
            os.link(partial, path)
            return True
        except OSError:  # it is there already, or this file system has no hard links
            if path.exists():
                return False
    partial.replace(path)
    return True
