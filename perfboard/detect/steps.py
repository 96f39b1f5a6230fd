"""Reports the changes of a noisy series: where they are, how large and how certain.

model.py finds the steps and slopes. This module gives each a range of indices and a confidence interval, and looks for
the steps that are too near either end of the series for the segmentation to find.

A *step* is a sudden change of the series' level, and a *drift* a gradual one. The *segmentation* is the fitted
piecewise-constant level, whose *edges* are the steps. A step is *suspected* while too few values follow it to tell it
from a spike, and *confirmed* after that.
"""

import dataclasses
import math
from collections.abc import Iterable, Iterator

import numpy as np

from perfboard.detect.changes import Array, ChangePoint, Shape, as_series
from perfboard.detect.drift import monotonic_runs
from perfboard.detect.model import MIN_SEGMENT, fit_model
from perfboard.detect.noise import fast_median, kernel_density, robust_std

MIN_POINTS = 4  # a series with fewer values has no changes
ROUNDING = 1e-12  # values that differ by a smaller share are the same
COVERAGE, Z = 0.95, 1.96  # the confidence level of ranges and intervals, and its normal quantile
MIN_DRIFT_SIZE = 1.5  # standard deviations by which a drift must move the level, from end to end

# A step among the newest values, which are still too few for the segmentation.
SUSPECTED_POINTS = 12  # it is sought among this many of them
SUSPECTED_SIZE = 3.5  # its least size, in standard deviations
SUSPECTED_GAIN = 5.0  # the least log-likelihood that it must gain
OBVIOUS_SIZE = 15.0  # standard deviations; two values confirm such a step, in a series that has had no such spike

# A jump after a series' first one or two values.
EARLY_JUMP_RATIO = 2.0  # the least ratio between the closest values on its two sides; two single runs can differ by 1.7
EARLY_JUMP_POINTS = 8  # the values after it that count; later ones are ignored, so that a spike cannot withdraw it


def change_points(values: Iterable[float | None], *, everything: bool = False) -> list[ChangePoint]:
    """Returns the confirmed changes of a noisy series, in order: its steps, and the drifts that begin within it.

    Args:
        values: The series, oldest first. Values that are None or not finite are gaps.
        everything: Also return the changes that have no confirmed change point of their own. Those are a drift that is
            under way from a step or from the start (its index is then that of the second value), and at most one
            suspected step among the newest values, which comes last.

    Example:
        The commit that was not measured could be the cause too.

        >>> (change,) = change_points([10.1, 9.9, 10.0, 10.2, 9.8, None, 12.1, 11.9, 12.0, 12.2])
        >>> change.index, change.earliest, change.before, round(change.after, 2)
        (6, 5, 10.0, 12.05)
    """
    given = as_series(values)
    positions = np.flatnonzero(np.isfinite(given))
    series = given[positions]
    if len(series) < MIN_POINTS or _is_constant(series):
        return []
    fitted = _FittedSeries(series)
    steps = list(fitted.steps())
    # A drift that starts with the series, or at a step, has no change point of its own.
    begun = np.array([0, *(step.index for step in steps if step.confirmed)])
    drifts = (drift for drift in fitted.drifts() if everything or np.abs(begun - drift.index).min() > MIN_SEGMENT)
    found = sorted([*steps, *drifts], key=lambda change: (not change.confirmed, change.index))
    # Indices so far count only the finite values.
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
    """Returns whether the values differ only by rounding. Their logarithms can then be equal, which leaves no scale."""
    return math.isclose(series.min(), series.max(), rel_tol=ROUNDING)


class _FittedSeries:
    """Fits the model to a series without gaps, and reads its steps and drifts off the fit.

    `series` is in the metric's unit. `values` and all levels are in the model's: logarithms if the series is positive,
    and otherwise multiples of `unit`. `residuals` and their standard deviation `std` are in scales, that is, in
    multiples of the noise's local width.
    """

    def __init__(self, series: Array) -> None:
        self.series = series
        # Noise in times is proportional. Other values are only brought into a range in which squares are safe.
        self.unit = None if series.min() > 0 else float(np.abs(series).max())
        self.values = np.log(series) if self.unit is None else series / self.unit
        self.model = fit_model(self.values)
        self.detrended = self.values - self.model.trend
        self.residuals = (self.detrended - self.model.segments.fitted) / self.model.scale
        self.std = max(robust_std(self.residuals), 1)
        self.edges: list[int] = self.model.segments.edges.tolist()
        self.levels: list[float] = self.model.segments.levels.tolist()

    def steps(self) -> Iterator[ChangePoint]:
        """Yields a change for each edge of the segmentation, and then for a step among the newest values, if any."""
        edges, levels, newest = list(self.edges), list(self.levels), self._newest_step()
        if newest:
            edges.insert(-1, newest[0])
            levels.append(newest[1])
        for at in range(1, len(levels)):
            step = self._step(edges[at - 1], edges[at + 1], levels[at - 1], levels[at], edges[at])
            edges[at] = step.index
            yield dataclasses.replace(step, confirmed=newest[2]) if newest and at == len(self.levels) else step

    def _step(self, start: int, stop: int, old: float, new: float, edge: int) -> ChangePoint:
        """Returns the step from level `old` to `new` near `edge`, between the neighbouring edges `start` and `stop`.

        Its range of indices is the central 95% of the posterior distribution of the edge's position.
        """
        flat, scale = self.detrended[start:stop], self.model.scale[start:stop]
        costs = np.cumsum(self.model.density((flat - old) / scale) - self.model.density((flat - new) / scale))[:-1]
        # The levels were fitted to this very edge, and noise may be correlated, so the likelihood is tempered.
        chances = np.exp((costs.min() - costs) / (1.25 * min(self.model.inflation, 2)))
        shares = np.cumsum(chances) / chances.sum()
        earliest, latest = (np.searchsorted(shares, [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2]) + start + 1).tolist()
        # A segment may have taken in a neighbouring value only to reach its least length, so the edge is placed anew.
        likeliest = int(costs.argmin()) + 1
        if len(self.values) - edge >= MIN_SEGMENT and 2 <= likeliest <= len(flat) - 2:
            edge = start + likeliest
        before, after = self._level(start, edge, old, edge - 1), self._level(edge, stop, new, edge)
        error = math.hypot(self._error(start, edge), self._error(edge, stop))
        return self._change(edge, before, after, error, min(earliest, edge), max(latest, edge), Shape.STEP)

    def _newest_step(self) -> tuple[int, float, bool] | None:
        """Returns the edge and level of a step that the newest values suggest, and whether it is already confirmed.

        It is a likelihood-ratio test of the last k values, under the density of the earlier ones, for the best k.
        """
        count = len(self.values)
        most = min(SUSPECTED_POINTS, count - self.edges[-2] - MIN_SEGMENT)
        if most < 1 or abs(self.residuals[-1]) < 0.6 * SUSPECTED_SIZE * self.std:
            return None
        best, found = SUSPECTED_GAIN, None
        for length in range(1, most + 1):
            newest, earlier = self.residuals[-length:], self.residuals[:-length]
            size = fast_median(newest)
            # The first and the last of these values must both be at least halfway to the new level.
            if not abs(size) > SUSPECTED_SIZE * self.std or min(newest[0] / size, newest[-1] / size) < 0.5:
                continue
            density = kernel_density(earlier)
            gain = float(np.sum(density(newest) - density(newest - size)))
            if gain > best:
                clear = abs(size) > max(OBVIOUS_SIZE * self.std, 3 * np.abs(earlier).max(), 5 * np.ptp(newest))
                level = self.levels[-1] + size * float(self.model.scale[-1])
                best, found = gain, (count - length, level, bool(clear) and length > 1)
        return found

    def drifts(self) -> Iterator[ChangePoint]:
        """Yields a change for each unbroken rise or fall that is large and certain enough, whatever its bends."""
        for run in monotonic_runs(self.model.slopes):
            first, last = run[0].first, run[-1].last
            rise = float(self.model.trend[last] - self.model.trend[first])
            error = math.hypot(*(slope.error * (slope.last - slope.first) for slope in run))
            if abs(rise) > max(MIN_DRIFT_SIZE * self.std * fast_median(self.model.scale[first:last]), 4 * error):
                level = float(self.model.segments.fitted[first + 1] + self.model.trend[first])
                ends = self._to_unit(level), self._to_unit(level + rise)
                yield self._change(first + 1, *ends, error, first + 1, last, Shape.DRIFT)

    def _level(self, start: int, stop: int, fitted: float, at: int) -> float:
        """Returns a segment's level at index `at`, in the metric's unit.

        That is its median, unless spikes or a second peak of the noise have pulled the median away from `fitted`.
        """
        median = fast_median(self.detrended[start:stop])
        if abs(median - fitted) > fast_median(self.model.scale[start:stop]):
            median = fitted
        elif not self.model.slopes:
            return fast_median(self.series[start:stop])
        return self._to_unit(median + float(self.model.trend[at]))

    def _error(self, start: int, stop: int) -> float:
        """Returns the standard error of a segment's median, doubled on a slope, whose end is less well known."""
        count = stop - start
        sloping = self.model.trend[start] != self.model.trend[stop - 1]
        deviation = 1.25 * self.std * fast_median(self.model.scale[start:stop]) * (1 + 3 / len(self.values))
        return deviation * (2 if sloping else 1) * math.sqrt(min(self.model.inflation, count) / count)

    def _to_unit(self, level: float) -> float:
        """Converts a level of the model back to the metric's unit."""
        return math.exp(min(level, 709)) if self.unit is None else level * self.unit

    def _change(
        self, index: int, before: float, after: float, error: float, earliest: int, latest: int, shape: Shape
    ) -> ChangePoint:
        """Builds a change from its levels, in the metric's unit, and its size's standard error, in the model's."""
        if self.unit is None:
            margin = math.exp(min(Z * error, 50))
            low, high = after / margin - before, after * margin - before
            certainty = abs(math.log(max(after, 5e-324)) - math.log(max(before, 5e-324))) / error
        else:
            low, high = (after - before + side * Z * error * self.unit for side in (-1, 1))
            certainty = abs(after / self.unit - before / self.unit) / error
        return ChangePoint(index, before, after, low, high, earliest, latest, certainty, shape)


def early_jump(values: Array) -> ChangePoint | None:
    """Returns a large jump after a series' first one or two values, which are too few to be a segment of their own.

    `values` must end before the series' first other change, and have NaN for gaps. So few values give no interval, so
    the jump's is infinite.
    """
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
