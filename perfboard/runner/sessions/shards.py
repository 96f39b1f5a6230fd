"""Splits a suite between the jobs of a CI matrix."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from perfboard.errors import PerfboardError
from perfboard.results.json import digest
from perfboard.results.run import SHARD

MAX_SHARDS = 1000


@dataclass(frozen=True)
class Shard:
    number: int  # from 1
    count: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        parts = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip())
        if not parts or not 1 <= int(parts[1]) <= int(parts[2]) <= MAX_SHARDS:
            raise PerfboardError(f"--shard takes i/n with 1 <= i <= n <= {MAX_SHARDS}, such as 2/4, not {text!r}")
        return cls(int(parts[1]), int(parts[2]))

    @property
    def mark(self) -> str:
        """In the scope of its run."""
        return f"{SHARD}{self.number}/{self.count}"

    def among(self, names: Collection[str]) -> set[str]:
        """By a hash of the name, so that a benchmark stays put as others come and go.

        A suite so small that this would leave a job idle is dealt out in turn instead.
        """
        places = {name: int(digest(name), 16) % self.count for name in names}
        if len(set(places.values())) < self.count:
            places = {name: turn % self.count for turn, name in enumerate(sorted(places))}
        return {name for name, place in places.items() if place == self.number - 1}
