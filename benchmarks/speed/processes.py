"""Runs measurements in new processes, and caches slow builds between runs."""

import contextlib
import hashlib
import multiprocessing
import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import platformdirs

# With a warm heap glibc never gives memory back, so that nobody pays for page faults.
HEAPS = {
    "default": {},
    "warm": {"MALLOC_MMAP_MAX_": "0", "MALLOC_ARENA_MAX": "1", "MALLOC_TRIM_THRESHOLD_": str(1 << 35)},
}


@contextlib.contextmanager
def new_process(environment: Mapping[str, str]) -> Iterator[Callable]:
    """Gives a function that makes a call in the process."""
    spawning = multiprocessing.get_context("spawn")
    with mock.patch.dict(os.environ, environment), ProcessPoolExecutor(1, spawning) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def built_once(key: str, build: Callable[[Path], object]) -> Path:
    """Returns the file that `build` writes, or that it wrote in an earlier run for the same key."""
    folder = platformdirs.user_cache_path("perfboard-bench", ensure_exists=True)
    path = folder / hashlib.sha256(key.encode()).hexdigest()
    if not path.exists():
        build(partial := path.with_suffix(f".{os.getpid()}"))
        partial.replace(path)
    return path
