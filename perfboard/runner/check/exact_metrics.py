"""Compares a check's exact metrics, and measures any that got worse again before it may fail the check.

An *exact* metric, such as a count, should have the same value in every run. It may still vary, for example with the
order of the benchmarks. The two *sides* are the user's checkout (the *head*) and its merge base (the *base*).
"""

import dataclasses
import statistics
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from perfboard.analysis.check import judging
from perfboard.analysis.check.conclusion import accepted_by
from perfboard.analysis.compare.model import MetricRow
from perfboard.analysis.series import Series, Subject, Verdict
from perfboard.runner.check.base_runs import BaseRun
from perfboard.runner.check.side_runs import SideRun, SideRunner

# The most values to measure on each side. By chance alone, five values all exceed five others once in 252 times.
MAX_VALUES = 5


@dataclass
class _Suspect:
    """Holds an exact metric that was worse at first, with all the values that it has had on each side."""

    subject: Subject
    series: Series
    row: MetricRow
    bases: list[float]
    heads: list[float]

    def with_values_of(self, base: SideRun, head: SideRun) -> "_Suspect":
        return dataclasses.replace(
            self, bases=self.bases + self._value_in(base), heads=self.heads + self._value_in(head)
        )

    def _value_in(self, found: SideRun) -> list[float]:
        metrics = found.results[self.subject].metrics if found.is_ok(self.subject) else ()
        return [metric.value for metric in metrics if metric.name == self.row.metric]

    @property
    def is_stable(self) -> bool:
        return all(
            self.series.judge(side[0], value) is Verdict.SAME for side in (self.bases, self.heads) for value in side
        )

    @property
    def is_always_worse(self) -> bool:
        return all(self.series.judge(base, head) is Verdict.WORSE for base in self.bases for head in self.heads)

    @property
    def is_suspicious(self) -> bool:
        """Returns whether it has been worse every time, or only the head varies and has once been much worse."""
        if self.is_always_worse:
            return True
        is_base_constant = len(set(self.bases)) == 1
        return is_base_constant and any(judging.is_alarming(self.series, self.bases[0], head) for head in self.heads)

    def final_row(self) -> MetricRow:
        """Returns the metric's row.

        An unstable metric is worse only if the sides lie further apart than either varies.
        """
        if self.is_stable:
            base, head = self.bases[0], self.heads[0]
            return dataclasses.replace(self.row, base=base, head=head, verdict=self.series.judge(base, head))
        ranges = [f"{min(side):.12g} to {max(side):.12g}" for side in (self.bases, self.heads)]
        note = f"unstable: {ranges[0]} at the base, and {ranges[1]} at the head"
        spread = max(max(side) - min(side) for side in (self.bases, self.heads))
        gap = min(abs(head - base) for base in self.bases for head in self.heads)
        is_worse = self.is_always_worse and gap > spread
        return dataclasses.replace(
            self.row,
            base=statistics.median(self.bases),
            head=statistics.median(self.heads),
            verdict=Verdict.WORSE if is_worse else Verdict.UNDECIDED,
            alarming=self.is_suspicious and not is_worse,
            note="; ".join(filter(None, (self.row.note, note))),
        )


class ExactComparer:
    """Compares the head's exact metrics with those of a run of the base.

    `runners` are the base's and the head's. A benchmark that a pattern in `accepted` covers is not measured again.
    """

    def __init__(self, runners: tuple[SideRunner, SideRunner], head: SideRun, accepted: Mapping[str, str]) -> None:
        self._runners, self._head, self._accepted = runners, head, accepted
        self._policy = runners[1].config.policy

    def compare(self, base_run: BaseRun) -> dict[Subject, list[MetricRow]]:
        """Returns the rows of each benchmark that is compared with this run."""
        found: dict[Subject, list[MetricRow]] = {}
        suspects: list[_Suspect] = []
        for subject, old in base_run.results.items():
            new, found[subject] = self._head.results[subject], []
            for row in judging.compare_metrics({subject: old}, {subject: new}, self._policy, exact=True):
                if row.verdict is not Verdict.WORSE or accepted_by(row.benchmark, self._accepted):
                    found[subject].append(row)
                    continue
                (metric,) = (metric for metric in new.metrics if metric.name == row.metric)
                series = judging.series_for(new, metric, self._policy)
                suspects.append(_Suspect(subject, series, row, [row.base or 0], [metric.value]))
        self._repeat(base_run, suspects)
        for suspect in suspects:
            found[suspect.subject].append(suspect.final_row())
        return found

    def _repeat(self, base_run: BaseRun, suspects: list[_Suspect]) -> None:
        """Measures the suspects again, and adds values to those that turn out to vary.

        The first repeat runs only the suspects, which is quickest. But a value may depend on the benchmarks that ran
        before it. So one that then differs is measured among all the benchmarks that pass on both sides. Its first
        values are dropped if the two sides' first runs did not pass the same benchmarks.
        """
        if not suspects:
            return
        base, head = self._run_again(base_run, [suspect.subject for suspect in suspects])
        suspects = [suspect for suspect in suspects if not suspect.with_values_of(base, head).is_stable]
        worked = [set(filter(side.is_ok, side.results)) for side in (base_run.side_run, self._head)]
        for count in range(1, MAX_VALUES):
            if not suspects:
                return
            base, head = self._run_again(base_run, worked[0] & worked[1])
            for suspect in suspects:
                again = suspect.with_values_of(base, head)
                is_replaced = count == 1 and worked[0] != worked[1] and len(again.bases) == len(again.heads) == 2
                start = 1 if is_replaced else 0
                suspect.bases, suspect.heads = again.bases[start:], again.heads[start:]
            # Having differed once, it takes more than one agreement to count as stable.
            suspects = [s for s in suspects if (len(s.heads) < 3 if s.is_stable else s.is_suspicious)]

    def _run_again(self, base_run: BaseRun, subjects: Collection[Subject]) -> tuple[SideRun, SideRun]:
        base_runner, head_runner = self._runners
        old = [base_run.side_run.results[subject].benchmark for subject in subjects]
        new = [self._head.results[subject].benchmark for subject in subjects]
        base, head = head_runner.run_both(
            lambda: base_runner.run(base_run.side_run.side, old), lambda: head_runner.run(self._head.side, new)
        )
        base_runner.retry_failures(base)
        head_runner.retry_failures(head)
        return base, head
