"""What a bisection found, and the search itself, which knows nothing of git or of measuring."""

import enum
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from perfboard.analysis.compare.model import MetricRow
from perfboard.analysis.why.artifacts import Difference
from perfboard.analysis.why.suspects import Suspects
from perfboard.exit_status import Exit
from perfboard.results import Commit


class Mark(enum.StrEnum):
    GOOD = "good"  # like the older end
    BAD = "bad"  # like the newer end
    SKIPPED = "skipped"


@dataclass(frozen=True)
class CommitVerdict:
    mark: Mark
    measure: MetricRow | None = None  # from the older end to here
    why: str = ""  # the reason that there is no measure


@dataclass(frozen=True)
class BisectionStep:
    commit: Commit
    reading: CommitVerdict


@dataclass(frozen=True)
class Bisection:
    benchmark: str
    good: Commit  # the newest that is known to be good
    candidates: list[Commit]  # oldest first; the last is known to be bad, and the others could not be measured
    steps: list[BisectionStep] = field(default_factory=list)
    change: MetricRow | None = None  # from `good` to the last candidate
    failure: str = ""  # where the change is that the benchmark fails
    difference: Difference | None = None
    benchmark_edited: bool = False
    suspects: Suspects = field(default_factory=Suspects)
    files: list[str] = field(default_factory=list)  # that the candidates changed
    notes: list[str] = field(default_factory=list)
    problem: str = ""  # why no commit is blamed

    @property
    def culprit(self) -> Commit | None:
        return self.candidates[0] if len(self.candidates) == 1 and not self.problem else None

    @property
    def status(self) -> Exit:
        return Exit.CLEAN if self.culprit else Exit.FAILED


def search(count: int, mark: Callable[[int, int], Mark], free: Collection[int] = ()) -> tuple[int, int]:
    """The last good and the first bad one of `count` commits, of which the first is good and the last is bad.

    `mark` is given a commit's index and the number of steps that are likely to follow. `free` ones are tried first.
    """
    good, bad, skipped = 0, count - 1, set[int]()
    while untried := [index for index in range(good + 1, bad) if index not in skipped]:
        broken = [index for index in skipped if good < index < bad]
        index = _next_to_try([index for index in untried if index in free] or untried, broken)
        match mark(index, len(untried).bit_length() - 1):
            case Mark.GOOD:
                good = index
            case Mark.BAD:
                bad = index
            case Mark.SKIPPED:
                skipped.add(index)
    return good, bad


def _next_to_try(untried: list[int], broken: list[int]) -> int:
    """The nearest to the middle, of those that are furthest from the commits that could not be measured."""
    quarter = len(untried) // 4
    pool = untried[quarter : len(untried) - quarter]  # so that each answer rules out a quarter at least
    middle = pool[len(pool) // 2]
    # Broken commits come in stretches, so each further one doubles the distance that is kept from them all.
    far_enough = 2 ** len(broken) // 2

    def rank(index: int) -> tuple[int, int]:
        distance = min([far_enough, *(abs(index - other) for other in broken)])
        return -distance, abs(index - middle)

    return min(pool, key=rank)
