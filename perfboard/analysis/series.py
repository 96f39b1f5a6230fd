"""Defines a series, which is one metric of one benchmark over time, and judges what it means when one moves."""

import enum
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from perfboard.policy import Policy
from perfboard.results import Better
from perfboard.store import ResultStore

LEAST_CHANGE = 0.05  # a noisy metric that moves by less has stayed the same, unless a threshold says otherwise
EDITED = "the benchmark was edited"  # the note on a comparison in which the benchmark's source differs

Subject = tuple[str, str, str]  # a benchmark's name, its parameters as JSON, and the variant


def module_of(subject: Subject) -> Subject:
    """Returns the subject of a benchmark's module, which has one result for all if it is skipped or does not import."""
    name, _, variant = subject
    return name.partition("::")[0], "{}", variant


class Verdict(enum.StrEnum):
    """Says how a metric compares between two commits. The members are in the order in which a report lists them."""

    WORSE = "worse"
    BETTER = "better"
    CHANGED = "changed"  # it moved, but does not gate
    NEW = "new"
    REMOVED = "removed"
    UNDECIDED = "undecided"
    SAME = "same"


RANKS = {verdict: rank for rank, verdict in enumerate(Verdict)}
MOVED = Verdict.WORSE, Verdict.BETTER, Verdict.CHANGED


@dataclass(frozen=True)
class Series:
    """Describes one metric of one benchmark in one setting, with the thresholds that apply to it.

    It *gates* if a change for the worse is reported as a regression. An *exact* series, such as a count, has no noise
    and spans all machines; only a noisy one has a machine. `target` is what the benchmark was compiled for, and
    `variant` is the user's label for a configuration. A *level* is the value at which a series stays between changes.
    """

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
    least_change: float = LEAST_CHANGE  # the smallest relative change that counts in a noisy metric
    tolerance: float = 0.0  # a change of this much or less is none, in the metric's unit
    relative_tolerance: float = 0.0  # the tolerance as a fraction of the level
    detector: str = ""  # the change detector for a noisy metric, if the settings name one

    def __hash__(self) -> int:
        return self.id  # hashing every field takes much of a large comparison's time

    @property
    def lineage(self) -> tuple[object, ...]:
        """Returns a key that the series shares with its other versions."""
        return self.subject, self.metric, self.compiler, self.target, self.unit, self.machine, self.threads

    @property
    def subject(self) -> Subject:
        return self.benchmark, self.params, self.variant

    @property
    def order(self) -> tuple[object, ...]:
        """Returns the key by which series are sorted for display."""
        return self.subject, self.target, self.metric, self.machine, self.threads, self.version

    @property
    def can_regress(self) -> bool:
        return self.gates and self.better != Better.NEITHER

    def slack(self, level: float) -> float:
        """Returns how far the tolerance reaches from a level, in the metric's unit."""
        return max(self.tolerance, self.relative_tolerance * abs(level))

    def worst(self, values: Iterable[float]) -> float:
        return min(values) if self.better == Better.HIGHER else max(values)

    def judge(self, before: float, after: float) -> Verdict:
        """Returns the verdict on a change that is known to be real, by the series' thresholds and direction."""
        size, slack = abs(after - before), self.slack(before)
        if size <= slack or math.isclose(size, slack) or (not self.exact and size < self.least_change * abs(before)):
            return Verdict.SAME
        if not self.can_regress:
            return Verdict.CHANGED
        return Verdict.BETTER if (after < before) == (self.better == Better.LOWER) else Verdict.WORSE


def stored_series(store: ResultStore, project: str, policy: Policy) -> dict[int, Series]:
    """Returns each series as it is stored, but with its benchmark's name of today and its thresholds."""
    frame = store.series(project).sort_index().reset_index()
    names = [str(name) for name in frame.columns]
    found = {}
    for row in zip(*(frame[name].tolist() for name in names), strict=True):
        fields = dict(zip(names, row, strict=True))
        fields["benchmark"] = policy.current_name(fields["benchmark"])
        found[fields["id"]] = Series(**fields | policy.limits(fields["benchmark"], fields["metric"]))
    return found


def joined_series(
    stored: Iterable[Series], params_of: Callable[[Series], str], latest: Callable[[Sequence[Series]], Series]
) -> dict[int, Series]:
    """Joins the stored series that continue each other, and returns the result by each stored id.

    They may differ in their benchmark's old name, its parameters, and whether they gate. The joined series has the
    oldest id and the parameters that `params_of` gives. It gates if its most recent part does, which `latest` chooses.
    """
    groups: dict[tuple[object, ...], list[Series]] = {}
    for s in stored:
        where = s.compiler, s.target, s.variant, s.machine, s.threads
        key = s.benchmark, params_of(s), s.version, s.metric, s.unit, s.better, s.exact, where
        groups.setdefault(key, []).append(s)
    found: dict[int, Series] = {}
    for parts in groups.values():
        whole, params = parts[0], params_of(parts[0])
        if whole.params != params:
            whole = replace(whole, params=params)
        if any(part.gates != whole.gates for part in parts):
            whole = replace(whole, gates=latest(parts).gates)
        found |= {part.id: whole for part in parts}
    return found


def result_key(series: Series) -> tuple[object, ...]:
    """Returns a key that all the series of one result share: its benchmark, compiler and target."""
    return series.subject, series.compiler, series.target
