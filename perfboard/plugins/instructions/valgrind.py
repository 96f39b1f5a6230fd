"""Counts instructions with valgrind's tool callgrind, from inside the process that it runs.

A program talks to valgrind by *client requests*: a sequence of instructions that does nothing on a real CPU. C programs
get it from a macro in <valgrind/valgrind.h>. Here it is machine code, so that no compiler is needed.
"""

import contextlib
import ctypes
import mmap
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from perfboard.plugins.collectors import CollectorError

# For each architecture, a C function that makes the request whose six words it is given.
_CLIENT_REQUEST = {
    "x86_64": (
        "4889f8 31d2"  # mov rax, rdi; xor edx, edx
        "48c1c703 48c1c70d 48c1c73d 48c1c733"  # rol rdi by 3, 13, 61 and 51
        "4887db c3"  # xchg rbx, rbx; ret
    ),
    "aarch64": (
        "e40300aa 030080d2"  # mov x4, x0; mov x3, 0
        "8c0dcc93 8c35cc93 8ccdcc93 8cf5cc93"  # ror x12 by 3, 13, 51 and 61
        "4a010aaa c0035fd6"  # orr x10, x10, x10; ret
    ),
}
_CALLGRIND = ord("C") << 24 | ord("T") << 16  # the requests below are from <valgrind/callgrind.h>
_DUMP, _START_INSTRUMENTING, _STOP_INSTRUMENTING = (_CALLGRIND + number for number in (0, 4, 5))
# How long the C library searches for a block depends on all earlier work, and moves a count by up to 10%. So its
# allocator is not counted, and Python is made to use that one. `realloc` itself may call `malloc`, which would switch
# the counting on again, so the function that does its work is named instead.
_UNCOUNTED = "malloc", "calloc", "free", "_int_realloc", "_int_memalign"


def valgrind_problem() -> str:
    """Returns why valgrind cannot count on this machine, or "" if it can."""
    if sys.platform != "linux" or platform.machine() not in _CLIENT_REQUEST:
        return "it needs Linux on x86-64 or ARM64"
    return "" if shutil.which("valgrind") else "it is not installed"


def valgrind_version() -> str:
    return subprocess.run(["valgrind", "--version"], capture_output=True, text=True).stdout.strip()


def valgrind_command(folder: Path) -> list[str]:
    """Returns the start of a command that runs a program for a `ValgrindCounter` with the same folder."""
    return [
        *("env", "PYTHONMALLOC=malloc", "valgrind"),
        "--command-line-only=yes",  # a .valgrindrc may be meant for another tool
        "--tool=callgrind",
        "--quiet",
        "--vgdb=no",
        "--instr-atstart=no",  # instrumented code runs ten times slower still
        *(f"--toggle-collect={function}" for function in _UNCOUNTED),
        "--collect-atstart=yes",
        "--dump-line=no",
        "--fair-sched=try",  # or a thread that spins can keep the others from ever running
        f"--callgrind-out-file={str(folder).replace('%', '%%')}/callgrind.%p",
    ]


class ValgrindCounter:
    """Counts the instructions of all threads of this process, which `valgrind_command(folder)` must have started."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._code = mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
        self._code.write(bytes.fromhex(_CLIENT_REQUEST[platform.machine()]))
        address = ctypes.addressof(ctypes.c_char.from_buffer(self._code))
        self._function = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(address)  # keeps the GIL, so no other thread cuts in

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Instruments the code inside the block. At each end, valgrind has to translate all code anew."""
        self._request(_START_INSTRUMENTING)
        try:
            yield
        finally:
            self._request(_STOP_INSTRUMENTING)

    def count(self, call: Callable[[], object]) -> int:
        # A dump resets the counts of all threads. The request that is meant for that resets only this thread's.
        self._request(_DUMP)
        call()
        self._request(_DUMP)
        dumps = sorted(self._folder.glob(f"callgrind.{os.getpid()}.*"), key=lambda dump: int(dump.suffix[1:]))
        _, found, total = (dumps[-1].read_bytes() if dumps else b"").rpartition(b"\ntotals:")
        for dump in dumps:
            dump.unlink()
        if not found:
            raise CollectorError("valgrind wrote no count")
        return int(total)

    def _request(self, request: int) -> None:
        self._function((ctypes.c_ulong * 6)(request))
