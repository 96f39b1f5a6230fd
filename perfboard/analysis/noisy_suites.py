"""Groups the noisy series by the machine and the variant that measure them.

Such a group is called a *suite* here. A *variant* is the user's label for a configuration, and a *shift* is a lasting
change that most of a suite's series make together.
"""

import statistics
from collections import defaultdict
from dataclasses import dataclass

import pandas as pd

from perfboard.analysis.project import Project
from perfboard.analysis.series import Series
from perfboard.results.alerts import Finding


@dataclass(frozen=True)
class NoisySuite:
    """Holds the noisy series of one machine and variant. They share their runs, and so some of their noise."""

    machine: int
    variant: str
    series: list[Series]

    @property
    def track(self) -> str:
        """Returns the key under which the shifts of the whole suite are stored."""
        return f"suite/{self.machine}/{self.variant}"

    def is_worse(self, shift: Finding) -> bool:
        """Returns whether a shift of the suite is for the worse, by at least its series' median `least_change`."""
        before, after = shift.levels
        limits = [series.least_change for series in self.series if series.can_regress]
        return bool(limits) and after > before and after - before >= statistics.median_low(limits) * before

    def own_runs(self, runs: pd.DataFrame) -> pd.DataFrame:
        """Returns the suite's runs among `runs`, without those that hold a paired comparison.

        Such a run measures a suspected change a second time, right after the first. If the machine was merely slow that
        night, counting both would make the spike look like a lasting change.
        """
        return runs[(runs["machine"] == self.machine) & (runs["variant"] == self.variant) & runs["paired"].isna()]


def noisy_suites(project: Project) -> list[NoisySuite]:
    """Returns a suite for each machine and variant that has noisy series."""
    numbers = {description: number for number, description in project.store.machines().items()}
    members = defaultdict[tuple[int, str], list[Series]](list)
    for number, series in sorted(project.series.items()):
        if not series.exact and number == series.id:
            members[numbers[series.machine], series.variant].append(series)
    return [NoisySuite(machine, variant, series) for (machine, variant), series in members.items()]
