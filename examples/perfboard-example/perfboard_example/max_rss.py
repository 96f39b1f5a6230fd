"""Adds a metric to every benchmark: the most memory that the process has held by the end of it."""

import resource
import sys
from collections.abc import Iterator

from perfboard.plugins.collectors import Benchmark
from perfboard.results import Better, Metric

UNIT = 1 if sys.platform == "darwin" else 1024  # ru_maxrss is in bytes on macOS, and in KiB elsewhere


def collect(benchmark: Benchmark) -> Iterator[Metric]:
    """Yields the peak resident size. Earlier benchmarks count towards it too, so it is shown but never flagged."""
    held = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * UNIT
    yield Metric("max_rss", held, "B", Better.LOWER, exact=False, gates=False)
