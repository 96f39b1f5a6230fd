"""Splits a suite between the jobs of a CI matrix, each of which measures one shard of it."""

import re
from collections.abc import Collection

from perfboard.errors import PerfboardError
from perfboard.results.json import digest
from perfboard.results.scope import Shard

MAX_SHARDS = 1000


def parse_shard(text: str) -> Shard:
    """Reads the value of `--shard`, such as `2/4`."""
    parts = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip())
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]) <= MAX_SHARDS:
        raise PerfboardError(f"--shard takes i/n with 1 <= i <= n <= {MAX_SHARDS}, such as 2/4, not {text!r}")
    return Shard(int(parts[1]), int(parts[2]))


def select_benchmarks(shard: Shard, names: Collection[str]) -> set[str]:
    """Returns the names that belong to a shard.

    A hash of the name decides, so that a benchmark stays in its shard as others come and go. A suite so small that
    this would leave a job idle is dealt out round-robin instead.
    """
    places = {name: int(digest(name), 16) % shard.count for name in names}
    if len(set(places.values())) < shard.count:
        places = {name: turn % shard.count for turn, name in enumerate(sorted(places))}
    return {name for name, place in places.items() if place == shard.number - 1}
