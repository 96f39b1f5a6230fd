"""Groups the noisy series by the machine and the variant that measure them."""

import statistics
from collections import defaultdict
from dataclasses import dataclass

import pandas as pd

from perfboard.analysis.project import Project
from perfboard.analysis.series import Series
from perfboard.results.alerts import Finding


@dataclass(frozen=True)
class NoisySuite:
    """The noisy series that share their runs, and so their noise."""

    machine: int
    variant: str
    series: list[Series]

    @property
    def track(self) -> str:
        return f"suite/{self.machine}/{self.variant}"

    def is_worse(self, shift: Finding) -> bool:
        """By the threshold that its typical series has."""
        before, after = shift.levels
        limits = [series.least_change for series in self.series if series.can_regress]
        return bool(limits) and after > before and after - before >= statistics.median_low(limits) * before

    def among(self, runs: pd.DataFrame) -> pd.DataFrame:
        """Its runs, less those with a pairing: measured again on the same slow night, a spike would confirm itself."""
        return runs[(runs["machine"] == self.machine) & (runs["variant"] == self.variant) & runs["paired"].isna()]


def noisy_suites(project: Project) -> list[NoisySuite]:
    numbers = {description: number for number, description in project.store.machines().items()}
    members = defaultdict[tuple[int, str], list[Series]](list)
    for number, series in sorted(project.series.items()):
        if not series.exact and number == series.id:
            members[numbers[series.machine], series.variant].append(series)
    return [NoisySuite(machine, variant, series) for (machine, variant), series in members.items()]
