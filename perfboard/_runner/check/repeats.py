"""Compares a check's exact metrics, and measures one that got worse again before that fails the check."""

import dataclasses
import statistics
from collections.abc import Callable, Collection
from dataclasses import dataclass

from perfboard._analysis.checks import judging
from perfboard._analysis.checks.outcome import Measure
from perfboard._analysis.series import Series, Subject, Verdict
from perfboard._runner.check.readings import Reading
from perfboard._runner.check.survey import Survey, Surveyor

MAX_VALUES = 5  # on each side. Noise alone puts five all above five others once in 252 times


@dataclass
class _Suspect:
    """An exact metric that was worse at first, with all its values on each side."""

    subject: Subject
    series: Series
    measure: Measure
    bases: list[float]
    heads: list[float]

    def value_in(self, found: Survey) -> list[float]:
        metrics = found.results[self.subject].metrics if found.is_ok(self.subject) else ()
        return [metric.value for metric in metrics if metric.name == self.measure.metric]

    @property
    def is_stable(self) -> bool:
        return all(
            self.series.judge(side[0], value) is Verdict.SAME for side in (self.bases, self.heads) for value in side
        )

    @property
    def is_always_worse(self) -> bool:
        return all(self.series.judge(base, head) is Verdict.WORSE for base in self.bases for head in self.heads)

    def judged(self) -> Measure:
        """An unstable one still fails if the sides lie further apart than either varies."""
        if self.is_stable:
            return self.measure
        ranges = [f"{min(side):.12g} to {max(side):.12g}" for side in (self.bases, self.heads)]
        note = f"unstable: {ranges[0]} at the base, and {ranges[1]} at the head"
        spread = max(max(side) - min(side) for side in (self.bases, self.heads))
        gap = min(abs(head - base) for base in self.bases for head in self.heads)
        is_worse = self.is_always_worse and gap > spread
        return dataclasses.replace(
            self.measure,
            base=statistics.median(self.bases),
            head=statistics.median(self.heads),
            verdict=Verdict.WORSE if is_worse else Verdict.UNDECIDED,
            alarming=self.is_always_worse and not is_worse,
            note="; ".join(filter(None, (self.measure.note, note))),
        )


class ExactMetrics:
    """`surveyors` are the base's and the head's. What `is_accepted` is not worth measuring again."""

    def __init__(
        self, surveyors: tuple[Surveyor, Surveyor], head: Survey, is_accepted: Callable[[str], object]
    ) -> None:
        self._surveyors, self._head, self._is_accepted = surveyors, head, is_accepted
        self._policy = surveyors[1].config.policy

    def compare(self, reading: Reading) -> dict[Subject, list[Measure]]:
        found: dict[Subject, list[Measure]] = {}
        suspects: list[_Suspect] = []
        for subject, old in reading.results.items():
            new, found[subject] = self._head.results[subject], []
            for measure in judging.measures({subject: old}, {subject: new}, self._policy, exact=True):
                if measure.verdict is not Verdict.WORSE or self._is_accepted(measure.benchmark):
                    found[subject].append(measure)
                    continue
                (metric,) = (metric for metric in new.metrics if metric.name == measure.metric)
                series = judging.series_for(new, metric, self._policy)
                suspects.append(_Suspect(subject, series, measure, [measure.base or 0], [metric.value]))
        self._repeat(reading, suspects)
        for suspect in suspects:
            found[suspect.subject].append(suspect.judged())
        return found

    def _repeat(self, reading: Reading, suspects: list[_Suspect]) -> None:
        """The suspects alone are quickest to measure. But a value may depend on the benchmarks that ran before it, so
        one that then differs is measured among all the others, as it was at first."""
        if not suspects:
            return
        names = [
            [side.results[suspect.subject].benchmark for suspect in suspects] for side in (reading.found, self._head)
        ]
        base, head = self._again(reading, *names)
        alone = (
            dataclasses.replace(s, bases=s.bases + s.value_in(base), heads=s.heads + s.value_in(head)) for s in suspects
        )
        suspects = [suspect for suspect, again in zip(suspects, alone, strict=True) if not again.is_stable]
        for _ in range(MAX_VALUES - 1):
            if not suspects:
                return
            base, head = self._again(reading, reading.only, None)
            for suspect in suspects:
                suspect.bases += suspect.value_in(base)
                suspect.heads += suspect.value_in(head)
            # Having differed once, it takes more than one agreement to count as stable.
            suspects = [s for s in suspects if s.is_always_worse and not (s.is_stable and len(s.heads) > 2)]

    def _again(
        self, reading: Reading, old: Collection[str] | None, new: Collection[str] | None
    ) -> tuple[Survey, Survey]:
        for_base, for_head = self._surveyors
        base, head = for_head.both(
            lambda: for_base.survey(reading.found.side, old), lambda: for_head.survey(self._head.side, new)
        )
        for_base.again_alone(base, reading.found.failed())
        for_head.again_alone(head, self._head.failed())
        return base, head
