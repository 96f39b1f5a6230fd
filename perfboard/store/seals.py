"""The end of a run's digest: a checksum that can be worked out again from its rows, which lose the metrics' order."""

import struct
import zlib
from collections.abc import Sequence

from perfboard.results.run import Run


def sealed(digest: str, results: int, values: Sequence[float]) -> str:
    ordered = sorted(filter(None, values))  # without zeros, whose sign SQLite drops
    checksum = zlib.crc32(struct.pack(f"<{len(ordered)}d", *ordered))
    return f"{digest} {results} {len(values)} {checksum:08x}"


def is_whole(run: Run, digest: str) -> bool | None:
    """None for one that an earlier release stored, without a seal."""
    start, _, seal = digest.partition(" ")
    values = [metric.value for result in run.results for metric in result.metrics]
    return sealed(start, len(run.results), values) == digest if seal else None
