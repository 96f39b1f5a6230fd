"""Finds the changes of the exact series, which are those without noise, such as a count of instructions.

An exact metric should be the same everywhere, but need not be, so its changes are found for each machine and then
merged. A series' changes, or *findings*, are stored in its *track*, whose summary holds each machine's current value,
its *level*. So a new run that stays at that level costs one comparison.

A *position* is a commit's index on the *trend line*, the tracked branch's measured commits. `delta` holds the runs that
are new since the last analysis, and is None if everything is to be analysed.
"""

from __future__ import annotations

import bisect
import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from perfboard.analysis.findings.changes import (
    culprit_range,
    find_changes,
    mark_undone,
    mark_unstable,
    series_track,
    verdict_on,
)
from perfboard.analysis.findings.incremental import ChangedRuns
from perfboard.analysis.matrix import SeriesMatrix
from perfboard.analysis.project import Project
from perfboard.analysis.series import Series, Verdict
from perfboard.detect.changes import Array, Indices
from perfboard.detect.screening import RECENT
from perfboard.results.alerts import Finding, Kind
from perfboard.store import Track

_SERIES_AT_ONCE = 1000  # bounds the memory of a read

_Line = dict[int, float]  # one machine's values by position on the trend line, in order


class _ExactHistory(NamedTuple):
    """Holds a series' values, with the position, the id and the machine of each value's run."""

    series: Series
    positions: Indices
    values: Array
    runs: NDArray[np.object_]
    machines: Indices


def update_exact_tracks(
    project: Project, old: Mapping[str, Track], delta: ChangedRuns | None
) -> Iterator[tuple[str, Track]]:
    """Yields the key and the new track of each exact series that the runs in `delta` may have changed."""
    pending = [series for number, series in project.series.items() if series.exact and number == series.id]
    if delta is not None:
        pending = _series_to_analyse(project, pending, old, delta)
    packages = functools.cache(lambda run: frozenset(project.store.environment(run)[1].items()))
    names = project.store.machines()
    if delta is not None and delta.first > RECENT and not project.has_several_machines:
        # The whole history is read only where the last few commits do not say what the level was.
        left = []
        for history in _read_histories(project, pending, delta.first - RECENT):
            series, positions = history.series, history.positions
            if series.slack(1) or not len(positions) or positions[0] >= delta.first:
                left.append(series)
            else:
                earlier = old.get(series_track(series), Track()).findings
                kept = [finding for finding in earlier if _lies_before(project, finding, int(positions[0]))]
                yield series_track(series), _build_track(project, history, kept, packages, names)
        pending = left
    for history in _read_histories(project, pending, 0):
        yield series_track(history.series), _build_track(project, history, [], packages, names)


def _read_histories(project: Project, of_series: Sequence[Series], start: int) -> Iterator[_ExactHistory]:
    """Yields each series' history from position `start` on."""
    for first in range(0, len(of_series), _SERIES_AT_ONCE):
        batch = of_series[first : first + _SERIES_AT_ONCE]
        runs = project.trend_runs[project.trend_runs["position"] >= start]
        matrix, ids = SeriesMatrix.read(project, batch, runs), runs["run"].to_numpy()
        machines = runs["machine"].to_numpy(int)
        for row, series in enumerate(batch):
            present = np.isfinite(matrix.values[row])
            yield _ExactHistory(series, *matrix.row(row), ids[present], machines[present])


def _lies_before(project: Project, finding: Finding, first: int) -> bool:
    """Returns whether an old finding must be kept, because a window that begins at `first` would not find it again.

    The window sees whether its first commit is unstable, but not the step by which the series got there.
    """
    position = project.positions.get(finding.commit, first + 1)
    return position < first if finding.kind is Kind.UNSTABLE else position <= first


def _series_to_analyse(
    project: Project, of_series: Sequence[Series], old: Mapping[str, Track], delta: ChangedRuns
) -> list[Series]:
    """Returns the series that have left their level, or whose last findings the new runs may move."""
    tracks = [old.get(series_track(series), Track()) for series in of_series]
    machines, columns = np.unique(delta.runs["machine"].to_numpy(int), return_inverse=True)
    summaries = (dict(track.summary or ()) for track in tracks)
    known = [[summary.get(machine) for machine in machines.tolist()] for summary in summaries]
    levels = np.array(known, float).reshape(len(tracks), len(machines))[:, columns]
    matrix = SeriesMatrix.read(project, of_series, delta.runs)
    measured = matrix.counts()
    differs = (matrix.values == levels).sum(axis=1) < measured

    def is_settled(finding: Finding) -> bool:
        return 0 < culprit_range(finding, project.positions).stop <= delta.first

    return [
        series
        for row, (series, track) in enumerate(zip(of_series, tracks, strict=True))
        if differs[row] or (measured[row] and not all(map(is_settled, track.findings[-2:])))
    ]


def _find_unstable_commits(
    project: Project, history: _ExactHistory, packages: Callable[[str], object]
) -> list[Finding]:
    """Returns a finding for each commit whose runs disagree, although they had the same machine and packages."""
    series, positions, values, runs, machines = history
    found = []
    for position in np.unique(positions[1:][(np.diff(positions) == 0) & (np.diff(values) != 0)]).tolist():
        alike = defaultdict[object, list[float]](list)
        for column in np.flatnonzero(positions == position):
            alike[machines[column], packages(runs[column])].append(float(values[column]))
        low, high = max(((min(some), max(some)) for some in alike.values()), key=lambda ends: ends[1] - ends[0])
        if series.judge(low, high) is not Verdict.SAME:
            sha = project.trend[position].sha
            found.append(Finding(Kind.UNSTABLE, series_track(series), sha, None, sha, series.id, low, high))
    return found


def _build_track(
    project: Project,
    history: _ExactHistory,
    kept: list[Finding],
    packages: Callable[[str], object],
    names: Mapping[int, str],
) -> Track:
    """Returns a series' track: the findings `kept` from before `history` begins, and then those in it.

    `packages` gives a run's package versions, and `names` the machines' descriptions.
    """
    series, positions, values, _, machines = history
    if not len(values):
        return Track()
    split = _MachineLines(series, zip(positions.tolist(), machines.tolist(), values.tolist(), strict=True))
    versions, levels = defaultdict[object, dict[int, Finding]](dict), {}
    for machine, line in split.lines.items():
        changes = find_changes(series, [project.trend[position].sha for position in line], line.values())
        for change in mark_undone(kept + changes, series):
            versions[change.kind, change.commit, change.after, verdict_on(series, change)][machine] = change
        levels[machine] = changes[-1].after if changes else next(iter(line.values()))
    found = [_merge_across_machines(project, by_machine, split, names) for by_machine in versions.values()]
    found += _find_unstable_commits(project, history, packages)
    found.sort(key=lambda finding: project.positions[finding.commit])
    # A machine that has not run since the last change gets no level in the summary, so its next run is analysed.
    last = project.positions[found[-1].commit] if found else 0
    settled = [[machine, level] for machine, level in levels.items() if max(split.own[machine]) >= last]
    return Track(tuple(mark_unstable(found, project.positions)), settled)


def _merge_across_machines(
    project: Project, by_machine: Mapping[int, Finding], split: _MachineLines, names: Mapping[int, str]
) -> Finding:
    """Returns one finding for the same change on several machines. It is undone only once it is undone on all of them.

    Its label names those machines, unless they are all that ran at the time.
    """
    change = min(by_machine.values(), key=lambda finding: len(culprit_range(finding, project.positions)))
    undoing = [finding.undone_by for finding in by_machine.values() if finding.undone_by]
    undone_by = max(undoing, key=project.positions.__getitem__) if len(undoing) == len(by_machine) else None
    position = project.positions[change.commit]
    # The machines that ran both by that commit and since.
    active = {m for m, own in split.own.items() if next(iter(own)) <= position <= next(reversed(own))}
    is_general = active <= by_machine.keys()
    label = "" if is_general else " and ".join(sorted(names[machine] for machine in active & by_machine.keys()))
    return dataclasses.replace(change, undone_by=undone_by, label=label)


def unstable_findings(tracks: Mapping[str, Track]) -> list[Finding]:
    """Returns the last finding of each exact series that has differed between two runs of one commit."""
    found = {f.track: f for track in tracks.values() for f in track.findings if f.kind is Kind.UNSTABLE}
    return sorted(found.values(), key=lambda finding: finding.series or 0)


class _MachineLines:
    """Splits the values of an exact series into one line of values for each machine.

    Hosted CI gives each night whichever machine is free. So a change that one machine measures counts for the others
    that were at the same level, unless their next values say otherwise. Machines that agree then show one history, and
    a machine that differs cannot hide another's regression. Here A and B take turns, and values in brackets are
    inferred:

        position    0    1    2    3
        A           4   [4]   6
        B          [4]   4   [6]   6       one step at 2, and no second one at 3

    `points` are the position, the machine and the value of each run, oldest first. `own` has what each machine
    measured, in the latest run of each commit. `lines` adds the inferred values.
    """

    def __init__(self, series: Series, points: Iterable[tuple[int, int, float]]) -> None:
        self._series = series
        self.own = defaultdict[int, _Line](dict)
        by_commit = defaultdict[int, dict[int, float]](dict)
        for position, machine, value in points:
            self.own[machine][position] = by_commit[position][machine] = value
        self._positions = {machine: list(line) for machine, line in self.own.items()}
        self.lines: dict[int, _Line] = {}
        if len(self.own) == 1:
            self.lines.update(self.own)
            return
        previous: Mapping[int, float] = {}
        for position, measured in by_commit.items():
            self._add_commit(position, measured, previous)
            previous = measured

    def _add_commit(self, position: int, measured: Mapping[int, float], previous: Mapping[int, float]) -> None:
        """Extends the lines by one commit. `measured` has its values by machine, and `previous` the last commit's."""
        known = {machine: value for machine, value in measured.items() if machine in self.lines}
        for machine in measured:
            if machine not in known:
                self.lines[machine] = self._inherited_line(machine, position, known, previous)
        for machine, value in measured.items():
            line = self.lines[machine]
            if line and value != _last_value(line):
                self._share_change(machine, position)
            line[position] = value

    def _inherited_line(
        self, machine: int, position: int, beside: Mapping[int, float], previous: Mapping[int, float]
    ) -> _Line:
        """Returns the earlier values to assume for a machine that appears for the first time.

        They are those of a machine that it agrees with, or else of one that it may have replaced. `beside` has the
        values of the known machines at this commit, and `previous` those at the commit before.
        """
        value = self.own[machine][position]
        donors = [other for other, theirs in (beside or previous).items() if self._agree(theirs, value)]
        if not donors and not beside:
            donors = [other for other in previous if self._may_share(other, machine, position)]
        return dict(self.lines[donors[-1]]) if donors else {}

    def _share_change(self, leader: int, position: int) -> None:
        """Passes a machine's new value on to the machines that share the change and did not measure this commit."""
        level, value = _last_value(self.lines[leader]), self.own[leader][position]
        followers = [
            machine
            for machine, line in self.lines.items()
            if position not in self.own[machine]
            and position not in line
            and self._agree(_last_value(line), level)
            and (self._agree(level, value) or self._may_share(machine, leader, position))
        ]
        # The cause lies after the last commit at which any of them was at the old level.
        since = max(next(reversed(self.lines[machine])) for machine in (leader, *followers))
        for machine in leader, *followers:
            self.lines[machine][since] = _last_value(self.lines[machine])
            self.lines[machine][position] = value

    def _may_share(self, machine: int, leader: int, position: int) -> bool:
        """Returns whether a machine's next value allows that it changed as `leader` did at this position."""
        own, led = self._positions[machine], self._positions[leader]
        if (index := bisect.bisect(own, position)) == len(own):
            return True
        before, after = self.own[machine][own[index - 1]], self.own[machine][own[index]]
        beside = led[bisect.bisect(led, own[index]) - 1]  # the leader's latest commit by then
        return self._agree(after, self.own[leader][beside]) or not (beside == own[index] or self._agree(before, after))

    def _agree(self, one: float, other: float) -> bool:
        return one == other or self._series.judge(one, other) is Verdict.SAME


def _last_value(line: _Line) -> float:
    return next(reversed(line.values()))
