"""The levels of a noisy history between its changes, and how far its points stray from them."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from perfboard.analysis.views.history import History
from perfboard.detect.change import Array
from perfboard.detect.noise import middle, spread
from perfboard.detect.ratio import MIN_HISTORY
from perfboard.results.alerts import Certainty, Kind

DEVIATIONS = 2  # on each side of a level: about 95% of normal noise


@dataclass(frozen=True)
class Level:
    """From point `first` to point `last`. Its ends differ only in a drift."""

    first: int
    last: int
    start: float
    end: float


@dataclass(frozen=True)
class Fit:
    levels: list[Level]
    noise: float  # half the band's width: a share of the level if `is_relative`, else in the metric's unit
    is_relative: bool

    def margin(self, level: float) -> float:
        return self.noise * level if self.is_relative else self.noise


def fitted(history: History, positions: Mapping[str, int]) -> Fit | None:
    """None for an exact metric, and for a history that is too short to show its noise."""
    if history.series.exact or len(history.points) < MIN_HISTORY:
        return None
    values = np.array([point.value for point in history.points])
    places = [positions[point.commit.sha] for point in history.points]
    edges, drifts = {0, len(values)}, []
    for finding in history.found():
        if finding.certainty is Certainty.CONFIRMED and {finding.commit, finding.until} <= positions.keys():
            first = int(np.searchsorted(places, positions[finding.commit]))
            stop = int(np.searchsorted(places, positions[finding.until], "right"))
            edges.add(first)
            if finding.kind is Kind.DRIFT:
                edges.add(stop)
                drifts.append(range(first, stop))
    levels = [
        _level(values, first, stop, any(first in drift for drift in drifts))
        for first, stop in itertools.pairwise(sorted(edges))
    ]
    line = np.concatenate([np.linspace(level.start, level.end, level.last - level.first + 1) for level in levels])
    is_relative = bool(min(values.min(), line.min()) > 0)
    return Fit(levels, DEVIATIONS * spread((values - line) / (line if is_relative else 1)), is_relative)


def _level(values: Array, first: int, stop: int, slopes: bool) -> Level:
    """The median, or a line through the medians of the two halves: spikes move neither."""
    own = values[first:stop]
    if not slopes or len(own) < MIN_HISTORY:
        return Level(first, stop - 1, middle(own), middle(own))
    early, late = (middle(half) for half in np.array_split(own, 2))
    return Level(first, stop - 1, early - (late - early) / 2, late + (late - early) / 2)
