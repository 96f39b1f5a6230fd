"""Reports the changes of a noisy series: where, how large, how sure."""

import dataclasses
import math
from collections.abc import Iterable, Iterator

import numpy as np

from perfboard.detect.changes import Array, ChangePoint, Shape, as_series
from perfboard.detect.drift import monotonic_runs
from perfboard.detect.model import MIN_SEGMENT, fit_model
from perfboard.detect.noise import fast_median, kernel_density, robust_std

MIN_POINTS = 4
ROUNDING = 1e-12  # values that differ by a smaller share are the same
COVERAGE, Z = 0.95, 1.96
MIN_DRIFT_SIZE = 1.5  # standard deviations, from end to end
SUSPECTED_POINTS = 12  # the newest values, among which a step may be suspected
SUSPECTED_SIZE = 3.5  # standard deviations
SUSPECTED_GAIN = 5.0  # log-likelihood
OBVIOUS_SIZE = 15.0  # standard deviations: two values confirm such a step, in a series that has had no such spike


def change_points(values: Iterable[float | None], *, everything: bool = False) -> list[ChangePoint]:
    """The confirmed changes of a noisy series, in order: steps, and drifts that begin within it.

    `everything` adds what has no confirmed point of change of its own: a drift that is under way from the start (its
    index is that of the second value) or from a step, and at most one suspected step, which comes last. Values that
    are not finite are gaps.
    """
    given = as_series(values)
    positions = np.flatnonzero(np.isfinite(given))
    series = given[positions]
    if len(series) < MIN_POINTS or _is_constant(series):
        return []
    reading = _FittedSeries(series)
    steps = list(reading.steps())
    begun = np.array([0, *(step.index for step in steps if step.confirmed)])
    drifts = (drift for drift in reading.drifts() if everything or np.abs(begun - drift.index).min() > MIN_SEGMENT)
    found = sorted([*steps, *drifts], key=lambda change: (not change.confirmed, change.index))
    return [
        dataclasses.replace(
            change,
            index=int(positions[change.index]),
            earliest=int(positions[change.earliest - 1]) + 1,
            latest=int(positions[change.latest]),
        )
        for change in found
        if not math.isclose(change.before, change.after, rel_tol=ROUNDING) and (everything or change.confirmed)
    ]


def _is_constant(series: Array) -> bool:
    """Values that differ only by rounding can have one logarithm, which leaves no scale to fit by."""
    return math.isclose(series.min(), series.max(), rel_tol=ROUNDING)


class _FittedSeries:
    """A fitted series without gaps."""

    def __init__(self, series: Array) -> None:
        self.series = series
        # Noise in times is proportional. Other values are only brought into a range in which squares are safe.
        self.unit = None if series.min() > 0 else float(np.abs(series).max())
        self.values = np.log(series) if self.unit is None else series / self.unit
        self.fit = fit_model(self.values)
        self.flat = self.values - self.fit.trend
        self.residuals = (self.flat - self.fit.path.fitted) / self.fit.scale
        self.spread = max(robust_std(self.residuals), 1)
        self.edges: list[int] = self.fit.path.edges.tolist()
        self.levels: list[float] = self.fit.path.levels.tolist()

    def steps(self) -> Iterator[ChangePoint]:
        edges, levels, newest = list(self.edges), list(self.levels), self._newest_step()
        if newest:
            edges.insert(-1, newest[0])
            levels.append(newest[1])
        for at in range(1, len(levels)):
            step = self._step(edges[at - 1], edges[at + 1], levels[at - 1], levels[at], edges[at])
            edges[at] = step.index
            yield dataclasses.replace(step, confirmed=newest[2]) if newest and at == len(self.levels) else step

    def _step(self, start: int, stop: int, old: float, new: float, edge: int) -> ChangePoint:
        flat, scale = self.flat[start:stop], self.fit.scale[start:stop]
        costs = np.cumsum(self.fit.density((flat - old) / scale) - self.fit.density((flat - new) / scale))[:-1]
        # The levels were fitted to this very edge, and noise may linger, so the likelihood is too sure of itself.
        chances = np.exp((costs.min() - costs) / (1.25 * min(self.fit.inflation, 2)))
        shares = np.cumsum(chances) / chances.sum()
        earliest, latest = (np.searchsorted(shares, [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2]) + start + 1).tolist()
        # A segment may have taken in a neighbour only to be long enough.
        if len(self.values) - edge >= MIN_SEGMENT and 2 <= (likeliest := int(costs.argmin()) + 1) <= len(flat) - 2:
            edge = start + likeliest
        before, after = self._level(start, edge, old, edge - 1), self._level(edge, stop, new, edge)
        error = math.hypot(self._error(start, edge), self._error(edge, stop))
        return self._change(edge, before, after, error, min(earliest, edge), max(latest, edge), Shape.STEP)

    def _newest_step(self) -> tuple[int, float, bool] | None:
        """The edge and level of a step that the newest values suggest, and whether they confirm it after all."""
        count = len(self.values)
        most = min(SUSPECTED_POINTS, count - self.edges[-2] - MIN_SEGMENT)
        if most < 1 or abs(self.residuals[-1]) < 0.6 * SUSPECTED_SIZE * self.spread:
            return None
        best, found = SUSPECTED_GAIN, None
        for length in range(1, most + 1):
            newest, earlier = self.residuals[-length:], self.residuals[:-length]
            size = fast_median(newest)
            if min(newest[0] / size, newest[-1] / size) < 0.5 if abs(size) > SUSPECTED_SIZE * self.spread else True:
                continue
            density = kernel_density(earlier)
            if (gain := float(np.sum(density(newest) - density(newest - size)))) > best:
                clear = abs(size) > max(OBVIOUS_SIZE * self.spread, 3 * np.abs(earlier).max(), 5 * np.ptp(newest))
                level = self.levels[-1] + size * float(self.fit.scale[-1])
                best, found = gain, (count - length, level, bool(clear) and length > 1)
        return found

    def drifts(self) -> Iterator[ChangePoint]:
        """One for each unbroken rise or fall, whatever its bends and the steps on its way."""
        for run in monotonic_runs(self.fit.slopes):
            first, last = run[0].first, run[-1].last
            rise = float(self.fit.trend[last] - self.fit.trend[first])
            error = math.hypot(*(slope.error * (slope.last - slope.first) for slope in run))
            if abs(rise) > max(MIN_DRIFT_SIZE * self.spread * fast_median(self.fit.scale[first:last]), 4 * error):
                level = float(self.fit.path.fitted[first + 1] + self.fit.trend[first])
                ends = self._restored(level), self._restored(level + rise)
                yield self._change(first + 1, *ends, error, first + 1, last, Shape.DRIFT)

    def _level(self, start: int, stop: int, fitted: float, at: int) -> float:
        """A segment's median, unless spikes or a second level of the noise have pulled that away."""
        median = fast_median(self.flat[start:stop])
        if abs(median - fitted) > fast_median(self.fit.scale[start:stop]):
            median = fitted
        elif not self.fit.slopes:
            return fast_median(self.series[start:stop])
        return self._restored(median + float(self.fit.trend[at]))

    def _error(self, start: int, stop: int) -> float:
        """The standard error of a segment's median. A level on a slope is known only half as well at its end."""
        count = stop - start
        sloping = self.fit.trend[start] != self.fit.trend[stop - 1]
        deviation = 1.25 * self.spread * fast_median(self.fit.scale[start:stop]) * (1 + 3 / len(self.values))
        return deviation * (2 if sloping else 1) * math.sqrt(min(self.fit.inflation, count) / count)

    def _restored(self, level: float) -> float:
        return math.exp(min(level, 709)) if self.unit is None else level * self.unit

    def _change(
        self, index: int, before: float, after: float, error: float, earliest: int, latest: int, shape: Shape
    ) -> ChangePoint:
        if self.unit is None:
            margin = math.exp(min(Z * error, 50))
            low, high = after / margin - before, after * margin - before
            certainty = abs(math.log(max(after, 5e-324)) - math.log(max(before, 5e-324))) / error
        else:
            low, high = (after - before + side * Z * error * self.unit for side in (-1, 1))
            certainty = abs(after / self.unit - before / self.unit) / error
        return ChangePoint(index, before, after, low, high, earliest, latest, certainty, shape)


EARLY_JUMP_RATIO = 2.0  # the ratio between the closest values on its two sides; two single runs can differ by 1.7
EARLY_JUMP_POINTS = 8  # values after it; later ones are ignored, so that a spike among them cannot take it back


def early_jump(values: Array) -> ChangePoint | None:
    """`values` end before the series' first other change. Gaps are NaN. So few values give no interval."""
    positions = np.flatnonzero(np.isfinite(values))
    series = values[positions]
    for edge in range(1, min(MIN_SEGMENT, len(series))):
        before, after = series[:edge], series[edge : edge + EARLY_JUMP_POINTS]
        lower, upper = sorted((before, after), key=np.min)
        if lower.min() > 0 and upper.min() / EARLY_JUMP_RATIO >= lower.max():
            levels = float(np.median(before)), float(np.median(after))
            index, earliest = int(positions[edge]), int(positions[edge - 1]) + 1
            return ChangePoint(index, *levels, -math.inf, math.inf, earliest, confirmed=len(after) >= MIN_SEGMENT)
    return None
