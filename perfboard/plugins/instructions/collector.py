"""Defines the collector `cpu_instructions`, and how it counts one benchmark in the counting session."""

import contextlib
import platform
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from perfboard.plugins.collectors import Benchmark, CollectorError, no_garbage_collection
from perfboard.plugins.profilers.wall_clock import untraced
from perfboard.results import Better, Metric
from perfboard.results.json import digest
from perfboard.results.model import CPU_INSTRUCTIONS
from perfboard.runner.machine import this_machine

LONG_CALL = 100_000_000  # instructions, or about 10 ms. Beside so many, warming up makes no difference
WARM_UP_CALLS = 8  # Python specializes a function's bytecode once it has run this often
COUNTED_CALLS = 3  # the lowest count is kept, since a call may be the one in which a table or the heap grows

Collector = Callable[[Benchmark], Iterable[Metric]]

_delegates: list[Collector] = []


class InstructionCounter(Protocol):
    """Describes a source of counts. `count` works only inside the block of `running`."""

    def running(self) -> contextlib.AbstractContextManager[None]: ...

    def count(self, call: Callable[[], object]) -> int: ...


def cpu_instructions(benchmark: Benchmark) -> Iterable[Metric]:
    """Counts the instructions of the timed call, or looks up what the counting session has counted.

    It gives nothing in a session that only times or profiles.
    """
    return _delegates[-1](benchmark) if _delegates else ()


@contextlib.contextmanager
def delegating_to(collector: Collector) -> Iterator[None]:
    """Makes `cpu_instructions` call this collector inside the block."""
    _delegates.append(collector)
    try:
        yield
    finally:
        _delegates.pop()


def metric_name(source: str, source_version: str = "") -> str:
    """Returns a name such as `cpu_instructions[valgrind:3f2a1c]`, which differs wherever the counts may.

    Another build of Python or of the C library executes other instructions, and libraries choose their code by the CPU.
    """
    setting = digest([source_version, this_machine().cpu, platform.machine(), sys.version, platform.libc_ver()])
    return f"{CPU_INSTRUCTIONS}[{source}:{setting[:6]}]"


def count_instructions(counter: InstructionCounter, name: str, benchmark: Benchmark) -> Iterator[Metric]:
    """Yields the instructions of one warm call as the metric `name`, without those of the counting itself.

    How often it calls depends only on the first count, and never on a time, so that the result repeats.
    """
    if (call := benchmark.call) is None:
        return
    if sys.getprofile() is not None:
        raise CollectorError("another profiler is running")
    with untraced(), no_garbage_collection(), counter.running():
        counts = [counter.count(call)]
        if counts[0] < LONG_CALL:
            for _ in range(WARM_UP_CALLS):
                benchmark.set_up_again()
                call()
            for _ in range(COUNTED_CALLS):
                benchmark.set_up_again()
                counts.append(counter.count(call))
        overhead = min(counter.count(lambda: None) for _ in range(COUNTED_CALLS))
    yield Metric(name, float(max(min(counts) - overhead, 0)), "count", Better.LOWER, exact=True)
