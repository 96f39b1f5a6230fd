"""Provides calls that show this machine's limits, as in a roofline model: plain copies and plain multiply-adds."""

import ctypes
import functools
import mmap
import os
import subprocess
from pathlib import Path

import torch

from speed.processes import built_once
from speed.subjects import machine_key
from speed.timing import Call

ROUNDS = 100_000  # long enough to hide the start of the threads


@functools.cache
def _library() -> ctypes.CDLL:
    source = Path(__file__).with_suffix(".c")
    flags = "-O3 -march=native -ffp-contract=fast -fno-builtin -fopenmp -shared -fPIC"
    command = [os.environ.get("CC", "cc"), *flags.split(), str(source)]
    key = repr([source.read_text(), command[:-1], machine_key()])
    library = ctypes.CDLL(str(built_once(key, lambda path: subprocess.run([*command, "-o", path], check=True))))
    library.copy.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_long] * 3
    library.multiply_add.argtypes, library.multiply_add.restype = [ctypes.c_long] * 2, ctypes.c_long
    return library


def copies(traffic: int) -> dict[str, Call]:
    """Ways to read half of so many bytes and write the other half, on huge pages that are already mapped."""
    size = traffic // 128 * 64
    memory = mmap.mmap(-1, 2 * size + 2 * mmap.PAGESIZE, mmap.MAP_PRIVATE)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        memory.madvise(mmap.MADV_HUGEPAGE)
    filled = torch.frombuffer(memory, dtype=torch.uint8).fill_(1)
    # Half a page apart, so that no load seems to depend on a recent store.
    source, target = filled.data_ptr(), filled.data_ptr() + size + (mmap.PAGESIZE // 2 - size) % mmap.PAGESIZE
    copy, threads = _library().copy, torch.get_num_threads()
    return {
        name: lambda way=way, alive=filled: copy(target, source, size, way, threads)
        for way, name in enumerate(["memcpy", "vector loop", "non-temporal"])
    }


def multiply_adds() -> tuple[Call, int]:
    """Returns a call that keeps torch's threads at their f32 peak, and its number of operations."""
    call = functools.partial(_library().multiply_add, ROUNDS, torch.get_num_threads())
    return call, call()
