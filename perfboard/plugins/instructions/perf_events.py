"""Reads the CPU's own counters through Linux's system call `perf_event_open`.

The Python packages that wrap it need a compiler, or cannot follow threads. The numbers are from <linux/perf_event.h>.
"""

import contextlib
import ctypes
import os
import platform
import struct
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from perfboard.plugins.collectors import CollectorError


class PerfEvent(NamedTuple):
    """Names something that the kernel can count, by the fields `type` and `config` of `perf_event_attr`."""

    type: int
    config: int


INSTRUCTIONS = PerfEvent(0, 1)

_SYSTEM_CALLS = {"x86_64": 298, "aarch64": 241}
_ATTRIBUTES = struct.Struct("=IIQ16xQQ16x")  # type, size, config, read_format and flags
_READING = struct.Struct("=QQQ")  # the count, and the nanoseconds for which it was wanted and was really counted
_WITH_TIMES = 0b11  # the `read_format` that gives a `_READING`
_INHERIT, _EXCLUDE_KERNEL, _EXCLUDE_HYPERVISOR, _INHERIT_THREAD = 1 << 1, 1 << 5, 1 << 6, 1 << 35
_CLOSE_ON_EXEC = 8
_PERFORMANCE_CORES = Path("/sys/devices/cpu_core/cpus")  # exists if an Intel CPU has two kinds of core


class PerfEventCounter:
    """Counts an event in user space, in every thread of this process but not in its child processes."""

    def __init__(self, event: PerfEvent = INSTRUCTIONS) -> None:
        flags = _INHERIT | _INHERIT_THREAD | _EXCLUDE_KERNEL | _EXCLUDE_HYPERVISOR
        self._attributes = _ATTRIBUTES.pack(event.type, _ATTRIBUTES.size, event.config, _WITH_TIMES, flags)
        self._descriptors: list[int] = []

    def problem(self) -> str:
        """Returns why the event cannot be counted on this machine, or "" if it can."""
        if sys.platform != "linux" or platform.machine() not in _SYSTEM_CALLS:
            return "they need Linux on x86-64 or ARM64"
        try:
            with self.running():  # some virtual machines offer counters that never move
                return "" if self.count(lambda: bytes(1 << 20).count(1)) else "they count nothing"
        except CollectorError as error:
            return str(error)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Opens a counter for each thread. A thread that starts later adds to the counter of the one that starts it."""
        with contextlib.ExitStack() as stack:
            stack.callback(self._descriptors.clear)
            for thread in map(int, os.listdir("/proc/self/task")):
                with contextlib.suppress(ProcessLookupError):  # it has just ended
                    stack.enter_context(_on_performance_cores(thread))
                    self._descriptors.append(self._open(thread))
                    stack.callback(os.close, self._descriptors[-1])
            yield

    def count(self, call: Callable[[], object]) -> int:
        before = self._read()
        call()
        return self._read() - before

    def _open(self, thread: int) -> int:
        number, any_core, no_group = _SYSTEM_CALLS[platform.machine()], -1, -1
        others = map(ctypes.c_long, (thread, any_core, no_group, _CLOSE_ON_EXEC))
        system_call = ctypes.CDLL(None, use_errno=True).syscall
        descriptor: int = system_call(ctypes.c_long(number), ctypes.create_string_buffer(self._attributes), *others)
        if descriptor >= 0:
            return descriptor
        error = OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        if isinstance(error, ProcessLookupError):
            raise error
        if isinstance(error, PermissionError):
            raise CollectorError("kernel.perf_event_paranoid is above 2, or a sandbox forbids them")
        raise CollectorError("there are none" if isinstance(error, FileNotFoundError) else error.strerror)

    def _read(self) -> int:
        readings = [_READING.unpack(os.read(descriptor, _READING.size)) for descriptor in self._descriptors]
        if any(counted < wanted for _, wanted, counted in readings):  # the count would be only an estimate
            raise CollectorError("another program is using the CPU's counters")
        return sum(count for count, _, _ in readings)


@contextlib.contextmanager
def _on_performance_cores(thread: int) -> Iterator[None]:
    """Keeps a thread off a hybrid CPU's efficiency cores, where the usual events are not counted."""
    allowed, cores = os.sched_getaffinity(thread), set[int]()
    for span in _PERFORMANCE_CORES.read_text().split(",") if _PERFORMANCE_CORES.exists() else ():
        first, _, last = span.partition("-")
        cores.update(range(int(first), int(last or first) + 1))
    os.sched_setaffinity(thread, allowed & cores or allowed)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(thread, allowed)
