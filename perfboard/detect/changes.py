"""Defines the `ChangePoint` that every detector reports, checks their input, and finds the changes of exact series.

A *series* is a sequence of measurements, oldest first, and a *gap* is a missing one. A *level* is the value at which a
series stays between two changes. An *exact* series has no noise.
"""

import enum
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.intp]

_TOLERANCE_MARGIN = 1 + 1e-9  # 1.0 → 1.1 is within 10%, although the floats differ by a little more


class Shape(enum.StrEnum):
    """Says whether a series changed between two neighbouring values (a step) or gradually (a drift)."""

    STEP = "step"
    DRIFT = "drift"


@dataclass(frozen=True)
class ChangePoint:
    """Describes one change of a series. Given only the first three fields, it is a step that is known exactly.

    Indices count the values as given, gaps included, and are never 0.

    Attributes:
        index: The first value at the new level; for a drift, the first value that has left the old one.
        before, after: The levels on both sides; for a drift, the levels at its two ends.
        low, high: A 95% interval for `size`.
        earliest, latest: The indices that could be the cause, both included. They take in the gaps just before a value,
            since a commit that was not measured can be the cause too. For a drift they span all of it.
        certainty: About the number of standard errors by which the levels differ, for ranking. Infinite if exact.
        confirmed: False while the newest values are too few to tell the change from a spike.
    """

    index: int
    before: float
    after: float
    low: float = math.nan
    high: float = math.nan
    earliest: int = -1
    latest: int = -1
    certainty: float = math.inf
    shape: Shape = Shape.STEP
    confirmed: bool = True

    def __post_init__(self) -> None:
        for name in ("low", "high"):
            if math.isnan(getattr(self, name)):
                object.__setattr__(self, name, self.size)
        for name in ("earliest", "latest"):
            if getattr(self, name) < 0:
                object.__setattr__(self, name, self.index)

    @property
    def size(self) -> float:
        """Returns `after - before`, in the unit of the values."""
        return self.after - self.before

    @property
    def relative(self) -> float:
        """Returns the size as a share of the level before: 0.1 is 10% up. It is infinite from a level of 0."""
        return self.size / abs(self.before) if self.before else math.copysign(math.inf, self.size)


def as_series(values: Iterable[float | None]) -> Array:
    """Returns the values as a new array, with NaN for every gap: None, NaN, an infinity or a masked value."""
    return _as_array(values, 1, "one sequence of numbers")


def as_matrix(values: ArrayLike) -> Array:
    """Returns the values as a new matrix with one row for each series, and NaN for every gap."""
    return _as_array(values, 2, "rows of numbers of one length, a row to each series")


def _as_array(values: object, dimensions: int, expected: str) -> Array:
    """Converts to floats, or raises a ValueError that says what was `expected`."""
    try:
        array = np.array(_to_plain_numbers(values, dimensions), dtype=float)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"values must be {expected}: {error}") from None
    if array.shape == (0,):
        return array.reshape((0,) * dimensions)
    if array.ndim != dimensions:
        raise ValueError(f"values must be {expected}, not an array of shape {array.shape}")
    array[np.isinf(array)] = np.nan
    return array


def _to_plain_numbers(values: object, dimensions: int) -> object:
    """Fills masked values with NaN, and refuses text and complex numbers, before NumPy converts anything.

    Left to itself, NumPy would drop masks and imaginary parts, and read text as digits.
    """
    if values is None or isinstance(values, float | int):
        return values
    if isinstance(values, str | bytes | bytearray):
        raise TypeError("text is not a number")
    if hasattr(values, "__array__"):
        array = np.asanyarray(values)
        if array.dtype.kind in "biuf":
            return np.ma.filled(array.astype(float, copy=False), np.nan)
        if array.dtype.kind != "O":
            raise TypeError(f"{array.dtype.name} is not a type of real number")
        values = array.tolist()
    if dimensions and isinstance(values, Iterable):
        return [_to_plain_numbers(value, dimensions - 1) for value in values]
    return values


def exact_changes(values: Iterable[float | None], tolerance: float = 0, absolute: float = 0) -> list[ChangePoint]:
    """Returns the changes of a series that has no noise: each value that differs from the current level.

    The level is the first value, and then that of the last change. A tolerated difference leaves the level where it is,
    so small steps add up until they are reported. `earliest` is then the index at which the series left the level.

    Args:
        values: The series, oldest first. Values that are None or not finite are gaps.
        tolerance: A difference of at most this share of the level is tolerated; 0.02 is 2%.
        absolute: A difference of at most this much is tolerated too.

    Example:
        >>> (change,) = exact_changes([100, 101, 102, 103, 103], tolerance=0.02)
        >>> change.index, change.before, change.after, change.earliest
        (3, 100.0, 103.0, 1)
    """
    for name, allowed in ("tolerance", tolerance), ("absolute", absolute):
        if not allowed >= 0:
            raise ValueError(f"{name} must be zero or more, not {allowed}")
    changes = []
    level, last_at_level = math.nan, 0
    for index, value in enumerate(as_series(values).tolist()):
        if math.isnan(value):
            continue
        if abs(value - level) > max(absolute, tolerance * abs(level)) * _TOLERANCE_MARGIN:
            changes.append(ChangePoint(index, level, value, earliest=last_at_level + 1))
        elif value != level and not math.isnan(level):
            continue
        level, last_at_level = value, index
    return changes
