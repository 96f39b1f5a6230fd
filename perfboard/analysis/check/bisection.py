"""Defines the result of a bisection, and the binary search behind it.

The search knows nothing of git or of measuring: `runner/bisect/` gives it a function that marks a commit.
"""

import enum
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from perfboard.analysis.compare.model import MetricRow
from perfboard.analysis.why.artifacts import Difference
from perfboard.analysis.why.suspects import Suspects
from perfboard.exit_status import Exit
from perfboard.results import Commit


class Mark(enum.StrEnum):
    """Says which end of the range a commit behaves like, as in `git bisect`."""

    GOOD = "good"  # like the older end
    BAD = "bad"  # like the newer end
    SKIPPED = "skipped"


@dataclass(frozen=True)
class CommitVerdict:
    """Holds the mark of one commit, with the evidence for it."""

    mark: Mark
    change: MetricRow | None = None  # from the older end to this commit
    why: str = ""  # the reason for a skip, or the failure that makes the commit bad


@dataclass(frozen=True)
class BisectionStep:
    """Records one commit that the search tried."""

    commit: Commit
    verdict: CommitVerdict


@dataclass(frozen=True)
class Bisection:
    """Holds what a bisection found: the commits that may have caused a change, and the explanation."""

    benchmark: str
    good: Commit  # the newest that is known to be good
    candidates: list[Commit]  # oldest first; the last is known to be bad, and the others could not be measured
    steps: list[BisectionStep] = field(default_factory=list)
    change: MetricRow | None = None  # from `good` to the last candidate
    failure: str = ""  # the reason, if the change is that the benchmark fails
    difference: Difference | None = None
    benchmark_edited: bool = False
    suspects: Suspects = field(default_factory=Suspects)
    files: list[str] = field(default_factory=list)  # the files that the candidates changed
    notes: list[str] = field(default_factory=list)
    problem: str = ""  # why no commit is blamed

    @property
    def culprit(self) -> Commit | None:
        """Returns the commit that is to blame, or None if no single one is."""
        return self.candidates[0] if len(self.candidates) == 1 and not self.problem else None

    @property
    def status(self) -> Exit:
        return Exit.CLEAN if self.culprit else Exit.FAILED


def search(count: int, mark: Callable[[int, int], Mark], free: Collection[int] = ()) -> tuple[int, int]:
    """Returns the indices of the last good and the first bad commit, of `count` commits that start good and end bad.

    `mark` is given a commit's index and the number of steps that are likely to follow. The commits in `free` cost
    nothing to mark, and are tried first. The two indices are neighbours unless the commits between them were skipped.

        >>> search(8, lambda index, left: Mark.BAD if index >= 5 else Mark.GOOD)
        (4, 5)
        >>> search(8, lambda index, left: Mark.SKIPPED if index == 4 else Mark.BAD if index >= 5 else Mark.GOOD)
        (3, 5)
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
    """Returns the commit nearest to the middle, among those furthest from the `broken` ones, which were skipped."""
    quarter = len(untried) // 4
    pool = untried[quarter : len(untried) - quarter]  # so that each answer rules out a quarter at least
    middle = pool[len(pool) // 2]
    # Broken commits come in stretches, so each further one doubles the distance that is kept from them all.
    far_enough = 2 ** len(broken) // 2

    def rank(index: int) -> tuple[int, int]:
        distance = min([far_enough, *(abs(index - other) for other in broken)])
        return -distance, abs(index - middle)

    return min(pool, key=rank)
