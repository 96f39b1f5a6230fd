"""Recognises the stored alerts among those of a new analysis, so that their numbers and their triage carry over.

More data can move a finding, split an alert or merge two, and a rebase gives a commit another hash. So alerts are
matched by the findings that they share. A *finding* is one detected change, and its *topic* is the series, suite or
benchmark that changed. An alert's *triage* is the log of people's decisions and notes about it.
"""

import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from perfboard.analysis.alerts.coverage import topic
from perfboard.analysis.alerts.ranking import have_similar_size
from perfboard.analysis.findings.changes import MAX_DISPLACEMENT, culprit_range
from perfboard.analysis.project import Project
from perfboard.results.alerts import Alert, Finding, Kind, Triage, merge_triage

# Two changes whose sizes differ by a larger factor are not taken for the same change before and after a rebase.
MAX_REBASED_RATIO = 2.5


def reconcile(project: Project, stored: Sequence[Alert], found: Sequence[Alert]) -> list[Alert]:
    """Returns every alert as it now stands, in order of number. A stored one that is not found again is withdrawn."""
    shared = Counter(_shared_findings(project, stored, found))
    predecessors = _assign_numbers(stored, found, shared)
    taken = set(predecessors.values())
    relatives = defaultdict[int, list[int]](list)
    for old, new in sorted(shared):
        relatives[new].append(old)

    numbers = itertools.count(max((alert.id for alert in stored), default=0) + 1)
    revised = [dataclasses.replace(alert, withdrawn=True) for old, alert in enumerate(stored) if old not in taken]
    for new, alert in enumerate(found):
        own = stored[predecessors[new]] if new in predecessors else None
        # It takes on the triage of an alert that it has split from, or that has merged into it.
        related = [old for old in relatives[new] if own is None or not stored[old].withdrawn]
        entries = [entry for old in related if own is None or old not in taken for entry in stored[old].triage]
        if own:
            others = [stored[old] for old in related if old in taken and stored[old] is not own]
            moved = _triage_of_moved_findings(project, own, others, alert) if others else []
            entries = [*own.triage, *entries, *moved]
        number, notified = (own.id, own.notified) if own else (next(numbers), ())
        revised.append(dataclasses.replace(alert, id=number, triage=merge_triage(entries), notified=notified))
    return sorted(revised, key=lambda alert: alert.id)


def _assign_numbers(
    stored: Sequence[Alert], found: Sequence[Alert], shared: Counter[tuple[int, int]]
) -> dict[int, int]:
    """Maps the index of each newly found alert to the index of the stored alert whose number it takes.

    It is a greedy one-to-one matching, best pairs first. `shared` counts the findings that each pair has in common.
    """
    at_commit = {_location(alert): new for new, alert in enumerate(found)}
    pairs = {*shared, *((old, at_commit[_location(a)]) for old, a in enumerate(stored) if _location(a) in at_commit)}

    def priority(pair: tuple[int, int]) -> tuple[object, ...]:
        old, new = stored[pair[0]], found[pair[1]]
        return not shared[pair], old.withdrawn, old.commit != new.commit, -shared[pair], not old.triage, pair

    predecessors: dict[int, int] = {}
    taken = set[int]()
    for old, new in sorted(pairs, key=priority):
        if new not in predecessors and old not in taken:
            predecessors[new] = old
            taken.add(old)
    return predecessors


def _triage_of_moved_findings(project: Project, own: Alert, others: Sequence[Alert], alert: Alert) -> list[Triage]:
    """Returns an entry that extends the decision on `own` to the findings that came over from other closed alerts."""
    arrived = {topic(project, f) for f in alert.findings} - {topic(project, f) for f in own.findings}
    closing = (other.decision for other in others if other.decision and other.decision.state.is_closed)
    covers = tuple(finding for entry in closing for finding in entry.covers or () if topic(project, finding) in arrived)
    return [dataclasses.replace(own.decision, covers=covers)] if own.decision and covers else []


def _amount(finding: Finding) -> float:
    return 0.0 if finding.before is None else abs(finding.levels[1] - finding.levels[0])


def _is_far_larger(one: Finding, other: Finding) -> bool:
    return _amount(one) > MAX_REBASED_RATIO * _amount(other)


def _location(alert: Alert) -> tuple[str, bool]:
    return alert.commit, Kind.DRIFT in alert.kinds


def _shared_findings(project: Project, stored: Sequence[Alert], found: Sequence[Alert]) -> Iterator[tuple[int, int]]:
    """Yields the indices of a stored and a found alert, once for each finding that they share."""
    now = {(topic(project, f), f.commit): (new, f) for new, alert in enumerate(found) for f in alert.findings}
    held = {(topic(project, f), f.commit) for alert in stored if not alert.withdrawn for f in alert.findings}
    unclaimed = defaultdict[object, list[tuple[int, Finding]]](list)
    for key, entry in now.items():
        if key not in held:
            unclaimed[key[0]].append(entry)
    for old, alert in enumerate(stored):
        for finding in alert.findings:
            subject = topic(project, finding)
            stays = now.get((subject, finding.commit))
            if stays:
                yield old, stays[0]
            for new, other in unclaimed.get(subject, ()):
                if other.commit != finding.commit and _is_same_event(
                    project, finding, other, not stays, alert.withdrawn
                ):
                    yield old, new


def _is_same_event(project: Project, old: Finding, new: Finding, has_left: bool, was_withdrawn: bool) -> bool:
    """Returns whether `new` is the same event as `old`, or a part of it, seen with more data.

    `has_left` says that nothing is found at the old finding's commit any more.
    """
    then, now = culprit_range(old, project.positions), culprit_range(new, project.positions)
    same_levels = (old.before, old.after) == (new.before, new.after)
    if old.commit not in project.positions:  # rebased
        return (same_levels and old.since == new.since) or _is_rebased(project, old, new)
    # A spike that was withdrawn has nothing to do with a change that comes a few commits later.
    is_near = abs(project.positions[old.commit] - project.positions[new.commit]) <= MAX_DISPLACEMENT
    was_known = new.commit in project.checkpoint.commits or project.positions[new.commit] < then.start
    has_moved = has_left and is_near and was_known and not was_withdrawn
    if old.before is None or (old.series is not None and project.series[old.series].exact):
        # The finding moves when a commit in its range is measured for the first time, or one is measured again.
        return project.positions[new.commit] in then or (has_moved and same_levels)
    ranges_overlap = max(then.start, now.start) < min(then.stop, now.stop)
    return (has_left and ranges_overlap) or (has_moved and have_similar_size(old, new))


def _is_rebased(project: Project, old: Finding, new: Finding) -> bool:
    """Returns whether `new` lies at a rebased copy of the commit of `old`: one with the same subject and author.

    Subjects such as "Update dependencies" recur, so the size must agree too, and either the date or the position.
    """
    was = project.commits[old.commit]
    lookalikes = [
        c for c in project.between(new.since, new.until) if (c.subject, c.author) == (was.subject, was.author)
    ]
    if not was.subject or not lookalikes or _is_far_larger(new, old) or _is_far_larger(old, new):
        return False
    place = project.former_position(old.commit)
    is_near = place is not None and abs(project.positions[new.commit] - place) <= MAX_DISPLACEMENT
    return is_near or any(commit.date == was.date for commit in lookalikes)
