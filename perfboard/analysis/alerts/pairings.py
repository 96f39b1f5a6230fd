"""Confirms, narrows or withdraws noisy changes by the paired comparisons that are stored with runs.

A *pairing* is the verdict of measuring two commits in alternating processes, as a nightly does for a suspected change.
A history needs several more commits to tell a step from a spike, and places it only roughly. A pairing has neither
flaw.

The verdicts are applied to *tracks*. A track holds the findings, or detected changes, of one series or one *suite*,
which is all the noisy series of a machine and variant. A *shift* is a change of a whole suite.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence

from perfboard.analysis.findings.changes import culprit_range, series_track, verdict_on
from perfboard.analysis.noisy_suites import noisy_suites
from perfboard.analysis.project import Project
from perfboard.analysis.series import Series, Verdict
from perfboard.results.alerts import Certainty, Finding, Kind
from perfboard.results.run import Paired
from perfboard.store import Track

SUITE_SAMPLE = 10  # this many of a suite's series are tested, and vote on its shift
MAX_MISPLACEMENT = 2  # measured commits by which a history may misplace what a pairing has found

Verdicts = dict[tuple[str, str], list[str]]  # by base and head


def series_to_test(project: Project, finding: Finding) -> list[Series]:
    """Returns the series on which a pairing should test a finding: its own, or a sample of its suite's."""
    if finding.series is not None:
        return [project.series[finding.series]]
    members = [s for suite in noisy_suites(project) if suite.track == finding.track for s in suite.series if s.gates]
    return members[-SUITE_SAMPLE:]  # the youngest, which are the likeliest to exist still


def verdicts_by_track(project: Project) -> dict[str, Verdicts]:
    """Returns the verdicts of the trend line's pairings, oldest first, under the tracks of their series and suites."""
    runs = project.trend_runs[project.trend_runs["paired"].notna()]
    found = defaultdict[str, Verdicts](lambda: defaultdict(list))
    if runs.empty:
        return {}
    for suite in noisy_suites(project):
        named = defaultdict[tuple[str, str, str], list[Series]](list)
        for series in suite.series:
            named[series.benchmark, series.target, series.metric].append(series)
        own = runs[(runs["machine"] == suite.machine) & (runs["variant"] == suite.variant)]
        for head, pairings in own[["commit", "paired"]].itertuples(index=False):
            for pairing in (Paired(**fields) for fields in pairings):
                if pairing.base not in project.positions:
                    continue
                alike = named[project.policy.current_name(pairing.benchmark), pairing.target, pairing.metric]
                for track in (suite.track, *map(series_track, alike)):
                    found[track][pairing.base, head].append(pairing.verdict)
    return dict(found)


def apply_pairings(project: Project, tracks: Mapping[str, Track]) -> dict[str, Track]:
    """Returns the tracks with their findings revised by the pairings."""
    revised = dict(tracks)
    for key, verdicts in verdicts_by_track(project).items():
        if key in tracks:
            findings = list(tracks[key].findings)
            # The widest range first, so that the narrowest decides.
            for ends in sorted(verdicts, key=lambda ends: project.positions[ends[0]] - project.positions[ends[1]]):
                findings = _apply_pairing(project, findings, *ends, verdicts[ends], is_suite=key.startswith("suite/"))
            revised[key] = dataclasses.replace(tracks[key], findings=tuple(findings))
    return revised


def _apply_pairing(
    project: Project, findings: list[Finding], base: str, head: str, verdicts: Sequence[str], is_suite: bool
) -> list[Finding]:
    """Returns a track's findings, revised by the verdicts on `base` against `head`.

    For a suite, the majority of the verdicts decides, if enough of its series were tested. For a series, the latest
    verdict does.
    """
    votes = verdicts if is_suite else verdicts[-1:]
    if is_suite and len(votes) < SUITE_SAMPLE // 2:
        return findings
    between = range(project.positions[base] + 1, project.positions[head] + 1)
    worse = [finding for finding in findings if _is_a_step_for_the_worse(project, finding)]
    if 2 * sum(vote in (Verdict.SAME, Verdict.BETTER) for vote in votes) > len(votes):
        # A confirmed step stays: a machine or a package can slow things down where no commit does.
        refuted = [f for f in worse if f.certainty is Certainty.SUSPECTED and project.positions[f.commit] in between]
        return [finding for finding in findings if finding not in refuted]

    def distance(finding: Finding) -> int:
        reach = culprit_range(finding, project.positions)
        return max(reach.start - between.stop + 1, between.start - reach.stop + 1, 0)

    nearest = min(worse, key=distance, default=None)
    if 2 * votes.count(Verdict.WORSE) <= len(votes) or nearest is None or distance(nearest) > MAX_MISPLACEMENT:
        return findings
    proved = dataclasses.replace(nearest, certainty=Certainty.CONFIRMED)
    if len(between) <= len(culprit_range(nearest, project.positions)):
        likeliest = nearest.commit if project.positions[nearest.commit] in between else head
        proved = dataclasses.replace(proved, since=base, commit=likeliest, until=head)
    elif distance(nearest):
        return findings
    return [proved if finding is nearest else finding for finding in findings]


def _is_a_step_for_the_worse(project: Project, finding: Finding) -> bool:
    if finding.kind is Kind.STEP and finding.series is not None:
        return verdict_on(project.series[finding.series], finding) is Verdict.WORSE
    return finding.kind is Kind.SHIFT and finding.levels[1] > finding.levels[0]
