"""Writes files that appear whole or not at all, by writing under a temporary name and then renaming."""

import contextlib
import os
from pathlib import Path


def write_atomically(path: Path, data: bytes, *, replace: bool) -> bool:
    """Writes a file, and makes its folder if need be.

    Returns False, with nothing changed, if the file exists and `replace` is false.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.urandom(16).hex()}")
    try:
        with temporary.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())  # otherwise a power cut could leave an empty file under the final name
        return move_into_place(temporary, path, replace=replace)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def move_into_place(temporary: Path, path: Path, *, replace: bool) -> bool:
    """Gives a finished file its final name, and returns False if that is taken and `replace` is false.

    Without `replace` it makes a hard link, so that only the first of several processes gets the name. The caller must
    then remove `temporary`.
    """
    if not replace:
        try:
            os.link(temporary, path)
            return True
        except OSError:  # it is there already, or this file system has no hard links
            if path.exists():
                return False
    temporary.replace(path)
    return True
