"""Series, and what it means when one moves."""

import enum
from dataclasses import dataclass

from perfboard.results import Better
from perfboard.store import Store

LEAST_CHANGE = 0.05  # a noisy metric that moves by less has stayed the same


class Verdict(enum.StrEnum):
    """In the order in which a report lists them."""

    WORSE = "worse"
    BETTER = "better"
    CHANGED = "changed"  # it moved, but does not gate
    NEW = "new"
    REMOVED = "removed"
    UNDECIDED = "undecided"
    SAME = "same"


@dataclass(frozen=True)
class Series:
    id: int
    benchmark: str
    params: str
    version: int
    metric: str
    compiler: str
    target: str
    variant: str
    unit: str
    better: str
    exact: bool
    gates: bool
    threads: int
    machine: str

    @property
    def lineage(self) -> tuple[object, ...]:
        """What it shares with its other versions."""
        return self.subject, self.metric, self.compiler, self.target, self.unit, self.machine, self.threads

    @property
    def subject(self) -> tuple[str, str, str]:
        return self.benchmark, self.params, self.variant

    @property
    def order(self) -> tuple[object, ...]:
        return self.subject, self.target, self.metric, self.machine, self.threads, self.version

    def judge(self, before: float, after: float) -> Verdict:
        """The meaning of a change that is known to be real."""
        if before == after or (not self.exact and abs(after - before) < LEAST_CHANGE * abs(before)):
            return Verdict.SAME
        if not self.gates or self.better == Better.NEITHER:
            return Verdict.CHANGED
        return Verdict.BETTER if (after < before) == (self.better == Better.LOWER) else Verdict.WORSE


def series_of(store: Store, project: str) -> dict[int, Series]:
    records = store.series(project).reset_index().to_dict("records")
    return {record["id"]: Series(**{str(name): value for name, value in record.items()}) for record in records}
