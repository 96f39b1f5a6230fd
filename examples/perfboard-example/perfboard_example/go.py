"""Reads lines such as `BenchmarkTotal-8  2000000  612.5 ns/op  96 B/op`. A repeated line is another sample."""

import re
from collections import defaultdict
from collections.abc import Iterator

from perfboard.plugins.importers import Importer, LineError, Reading, Source
from perfboard.results import Result, Status

LINE = re.compile(r"^(Benchmark\S+)[ \t]+\d+[ \t]+(\d.*)$", re.MULTILINE)
# The name and the unit that each of Go's usual units gets. Any other unit is also its metric's name.
METRICS = {
    "ns/op": ("time", "ns"),
    "B/op": ("allocated", "B"),
    "allocs/op": ("allocations", "count"),
    "MB/s": ("throughput", "MB/s"),
}


def read(source: Source) -> Iterator[Reading]:
    """Yields the file's one run. The commit and the machine are left to the flags of `perfboard import`."""
    samples: dict[str, dict[tuple[str, str], list[float]]] = defaultdict(lambda: defaultdict(list))
    for number, line in enumerate(source.text.split("\n"), 1):
        if match := LINE.match(line):
            words = match[2].split()
            try:
                for value, unit in zip(words[::2], words[1::2], strict=True):
                    samples[match[1]][METRICS.get(unit, (unit, ""))].append(float(value))
            except ValueError:
                raise LineError(number, "each value needs to be a number with a unit") from None
    results = []
    for benchmark, measured in samples.items():
        metrics = tuple(source.metric(name, values, unit) for (name, unit), values in measured.items())
        results.append(Result(benchmark, Status.OK, metrics=metrics))
    yield Reading(results)


IMPORTER = Importer("Go benchmarks", lambda source: bool(LINE.search(source.text)), read)
