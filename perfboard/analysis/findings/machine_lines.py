"""Splits the values of an exact series into one line for each machine.

An exact metric should be the same everywhere, and hosted CI gives each night whichever machine is free. So a change
that one machine measures counts for the others that were at the same level, unless their next values say otherwise.
Machines that agree then show one history, and a machine that differs cannot hide another's regression.
"""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Mapping

from perfboard.analysis.series import Series, Verdict

Line = dict[int, float]  # values by position on the trend line, in order


class MachineLines:
    """`points` are the position, the machine and the value of each run, oldest first.

    `own` has what each machine measured, the latest run of a commit only. `lines` adds what it takes from the others.
    """

    def __init__(self, series: Series, points: Iterable[tuple[int, int, float]]) -> None:
        self._series = series
        self.own = defaultdict[int, Line](dict)
        by_commit = defaultdict[int, dict[int, float]](dict)
        for position, machine, value in points:
            self.own[machine][position] = by_commit[position][machine] = value
        self._positions = {machine: list(line) for machine, line in self.own.items()}
        self.lines: dict[int, Line] = {}
        if len(self.own) == 1:
            self.lines.update(self.own)
            return
        previous: Mapping[int, float] = {}
        for position, measured in by_commit.items():
            self._take(position, measured, previous)
            previous = measured

    def _take(self, position: int, measured: Mapping[int, float], previous: Mapping[int, float]) -> None:
        known = {machine: value for machine, value in measured.items() if machine in self.lines}
        for machine in measured:
            if machine not in known:
                self.lines[machine] = self._first_line(machine, position, known, previous)
        for machine, value in measured.items():
            line = self.lines[machine]
            if line and value != _level(line):
                self._spread(machine, position)
            line[position] = value

    def _first_line(
        self, machine: int, position: int, beside: Mapping[int, float], previous: Mapping[int, float]
    ) -> Line:
        """Returns the past of a new machine: that of one which it agrees with, or of one which it may have replaced."""
        value = self.own[machine][position]
        donors = [other for other, theirs in (beside or previous).items() if self._agree(theirs, value)]
        if not donors and not beside:
            donors = [other for other in previous if self._follows(other, machine, position)]
        return dict(self.lines[donors[-1]]) if donors else {}

    def _spread(self, leader: int, position: int) -> None:
        """Passes a machine's new value on to those that share the change and did not measure this commit."""
        level, value = _level(self.lines[leader]), self.own[leader][position]
        followers = [
            machine
            for machine, line in self.lines.items()
            if position not in self.own[machine]
            and position not in line
            and self._agree(_level(line), level)
            and (self._agree(level, value) or self._follows(machine, leader, position))
        ]
        # The cause lies after the last commit at which any of them was at the old level.
        since = max(next(reversed(self.lines[machine])) for machine in (leader, *followers))
        for machine in leader, *followers:
            self.lines[machine][since] = _level(self.lines[machine])
            self.lines[machine][position] = value

    def _follows(self, machine: int, leader: int, position: int) -> bool:
        """Whether a machine's next value leaves room for it to have changed as the leader did at this position."""
        own, led = self._positions[machine], self._positions[leader]
        if (index := bisect.bisect(own, position)) == len(own):
            return True
        before, after = self.own[machine][own[index - 1]], self.own[machine][own[index]]
        beside = led[bisect.bisect(led, own[index]) - 1]  # the leader's latest commit by then
        return self._agree(after, self.own[leader][beside]) or not (beside == own[index] or self._agree(before, after))

    def _agree(self, one: float, other: float) -> bool:
        return one == other or self._series.judge(one, other) is Verdict.SAME


def _level(line: Line) -> float:
    return next(reversed(line.values()))
