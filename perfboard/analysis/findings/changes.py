"""Turns the change points of one series into findings about commits, and works out which were undone.

A *finding* is a change together with the commits that could have caused it. A *level* is the value at which a series
stays between two changes. A *position* is a commit's index among the measured commits of the tracked branch, and
`positions` maps each commit's hash to it. An exact series has no noise, and may have a tolerance, which `Series.slack`
gives in the metric's unit. In a noisy series, a change must be at least the fraction `Series.least_change` of the level
to be reported.
"""

import dataclasses
import heapq
import math
from collections.abc import Iterable, Mapping, Sequence

from perfboard.analysis.detectors import Detector, statistical
from perfboard.analysis.series import Series, Verdict
from perfboard.detect import ChangePoint, Shape, exact_changes
from perfboard.detect.changes import as_series
from perfboard.results.alerts import Alert, Certainty, Finding, Kind

UNDONE_REMAINDER = 0.25  # a noisy change counts as undone once at most this fraction of it is left
MAX_DISPLACEMENT = 10  # a new analysis can move a noisy change by about this many measured commits
UNSTABLE_RADIUS = 20  # a commit whose runs disagree casts doubt on this many measured commits on each side


def series_track(series: Series) -> str:
    """Returns the key under which the findings about a series, its *track*, are stored."""
    return f"series/{series.id}"


def verdict_on(series: Series, finding: Finding) -> Verdict:
    """Returns whether a finding made its series better or worse.

    An unstable one, where runs of one commit disagree, counts as no change.
    """
    return Verdict.SAME if finding.kind is Kind.UNSTABLE else series.judge(*finding.levels)


def find_changes(
    series: Series, commits: Sequence[str], values: Iterable[float], detector: Detector | None = None
) -> list[Finding]:
    """Returns a finding for each change of a series, which has `values` at `commits`."""
    if series.exact and series.slack(1):
        found = _changes_beyond_tolerance(series, list(map(float, values)))
    elif series.exact:
        found = exact_changes(values)
    else:
        found = list((detector.find if detector else statistical)(as_series(values), series.least_change))
    return [finding_from(change, commits, series_track(series), series.id) for change in found]


def _changes_beyond_tolerance(series: Series, values: Sequence[float]) -> list[ChangePoint]:
    """Returns the changes of an exact series that has a tolerance.

    Each value is compared with the last reported level, so small moves add up. A return to within the tolerance of the
    level before a regression is also a change, however small the step, so that the regression can be closed.
    """
    changes: list[ChangePoint] = []
    open_regressions: list[tuple[int, float]] = []  # each regression's direction and earlier level, oldest first
    level, last_at_level = values[0] if values else math.nan, 0
    for index, value in enumerate(values):
        ended = [(sign, old) for sign, old in open_regressions if sign * value <= sign * old + series.slack(old)]
        open_regressions = [regression for regression in open_regressions if regression not in ended]
        if (verdict := series.judge(level, value)) is not Verdict.SAME:
            changes.append(ChangePoint(index, level, value, earliest=last_at_level + 1))
            if verdict is Verdict.WORSE:
                open_regressions.append((1 if value > level else -1, level))
            level = value
        elif ended:
            changes.append(ChangePoint(index, level, value, earliest=index))
            level = ended[0][1]  # so that a relapse is measured from where the regression was
        elif value != level:
            continue
        last_at_level = index
    return changes


def accumulate_small_steps(findings: Sequence[Finding], series: Series) -> list[Finding]:
    """Returns the findings, with a drift added for noisy steps that are too small to report alone but large together.

    The drift replaces the last of those steps, and starts at the last reported level. The steps must add up to twice
    the series' least change: small steps are the least certain ones, and two of them easily reach one least change by
    chance.
    """
    found = list(findings)
    if series.exact:
        return found
    level: float | None = None
    first: Finding | None = None  # the step by which the series left the level
    for number, finding in enumerate(findings):
        if finding.certainty is not Certainty.CONFIRMED:
            continue
        before, after = finding.levels
        level = before if level is None else level
        if series.judge(before, after) is not Verdict.SAME:
            level, first = after, None
        elif first is None or abs(before - level) <= UNDONE_REMAINDER * abs(after - before):
            first = finding
        elif series.judge(level, (level + after) / 2) is not Verdict.SAME:
            low, high = (None if bound is None else bound + before - level for bound in (finding.low, finding.high))
            found[number] = dataclasses.replace(
                finding, kind=Kind.DRIFT, since=first.since, before=level, low=low, high=high
            )
            level, first = after, None
    return found


def finding_from(change: ChangePoint, commits: Sequence[str], track: str, series: int | None = None) -> Finding:
    """Returns the finding for a change point, with hashes for its indices into `commits`. `series` is an id."""
    return Finding(
        Kind.DRIFT if change.shape is Shape.DRIFT else Kind.STEP,
        track,
        commit=commits[change.index],
        since=commits[max(change.earliest - 1, 0)],
        until=commits[change.latest],
        series=series,
        before=change.before,
        after=change.after,
        low=change.low if math.isfinite(change.low) else None,
        high=change.high if math.isfinite(change.high) else None,
        certainty=Certainty.CONFIRMED if change.confirmed else Certainty.SUSPECTED,
    )


def mark_undone(findings: Sequence[Finding], series: Series | None = None) -> tuple[Finding, ...]:
    """Returns the findings with `undone_by` set to the commit of the first confirmed change that took the series back
    to the earlier level, or past it.

    The findings must be those of one series, oldest first.
    """
    undone: dict[int, str] = {}
    # The rises (1) and the falls (-1) that are not yet undone, each in a heap by the level that would undo it.
    # The signs are chosen so that the level which the series would reach first is on top.
    waiting: dict[int, list[tuple[float, int]]] = {1: [], -1: []}
    for number, finding in enumerate(findings):
        if finding.kind is Kind.UNSTABLE or finding.certainty is Certainty.SUSPECTED:
            continue
        before, after = finding.levels
        for sign, heap in waiting.items():
            while heap and sign * after <= -heap[0][0]:
                undone[heapq.heappop(heap)[1]] = finding.settled_at
        slack = series.slack(before) if series and series.exact else UNDONE_REMAINDER * abs(after - before)
        sign = 1 if after > before else -1
        heapq.heappush(waiting[sign], (-(sign * before + slack), number))
    return tuple(
        finding if finding.undone_by == undone.get(n) else dataclasses.replace(finding, undone_by=undone.get(n))
        for n, finding in enumerate(findings)
    )


def mark_unstable(findings: Sequence[Finding], positions: Mapping[str, int]) -> list[Finding]:
    """Returns the findings, with each exact change marked unstable if two runs of a nearby commit differ by as much."""
    spreads = {positions[f.commit]: f.levels[1] - f.levels[0] for f in findings if f.kind is Kind.UNSTABLE}

    def with_certainty(finding: Finding) -> Finding:
        own = positions[finding.commit]
        spread = max(spreads.get(position, 0.0) for position in range(own - UNSTABLE_RADIUS, own + UNSTABLE_RADIUS + 1))
        certainty = Certainty.UNSTABLE if abs(finding.levels[1] - finding.levels[0]) <= spread else Certainty.CONFIRMED
        return finding if certainty is finding.certainty else dataclasses.replace(finding, certainty=certainty)

    return [with_certainty(finding) for finding in findings]


def culprit_range(finding: Finding | Alert, positions: Mapping[str, int]) -> range:
    """Returns the positions of the commits that could have caused a change.

    The range is empty if its first or last commit is no longer on the branch, as after a rebase.
    """
    first = positions.get(finding.since) if finding.since else positions.get(finding.commit, 0) - 1
    last = positions.get(finding.until)
    if first is None or last is None or finding.commit not in positions:
        return range(0)
    return range(min(first + 1, positions[finding.commit]), last + 1)


def splice_findings(
    old: Sequence[Finding], new: Sequence[Finding], positions: Mapping[str, int], start: int, seam: int
) -> list[Finding]:
    """Joins an earlier analysis' findings to those of a new one, which looked only at the positions from `start` on.

    It returns the `old` findings before the position `seam`, and the `new` ones from there on. An analysis is
    unreliable near its first position, so `seam` should lie well after `start`. The seam is moved back until no finding
    is near it, so that a change which the two analyses place differently is neither lost nor doubled.
    """
    spans = sorted((culprit_range(finding, positions) for finding in (*old, *new)), key=lambda culprits: -culprits.stop)
    for culprits in spans:
        if culprits and culprits.start - MAX_DISPLACEMENT < seam < culprits.stop + MAX_DISPLACEMENT:
            seam = culprits.start - MAX_DISPLACEMENT
    seam = max(seam, start + 1)
    kept = [
        finding
        for finding in old
        if culprit_range(finding, positions) and culprit_range(finding, positions).start < seam
    ]
    fresh = [finding for finding in new if culprit_range(finding, positions).start >= seam]
    if kept and kept[-1].kind is Kind.DRIFT and culprit_range(kept[-1], positions).stop > seam:
        # The new analysis sees only the end of a drift that began before `start`, so the two parts are joined.
        earlier = kept[-1]
        earlier_stop = culprit_range(earlier, positions).stop
        if fresh and fresh[0].kind is Kind.DRIFT and culprit_range(fresh[0], positions).start < earlier_stop:
            later = fresh.pop(0)
            unseen = later.levels[0] - earlier.levels[0]  # the part that the new analysis missed
            low, high = (None if bound is None else bound + unseen for bound in (later.low, later.high))
            kept[-1] = dataclasses.replace(earlier, until=later.until, after=later.after, low=low, high=high)
    return kept + fresh
