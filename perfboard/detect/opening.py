"""Finds a jump straight after a series' first values, which are too few to be a level of their own."""

import math

import numpy as np

from perfboard.detect.change import Array, ChangePoint
from perfboard.detect.fit import SHORTEST

JUMP = 2.0  # the ratio between the closest values on its two sides; two single runs can differ by 1.7
WITNESSES = 8  # values after it; later ones are ignored, so that a spike among them cannot take it back


def opening_jump(values: Array) -> ChangePoint | None:
    """`values` end before the series' first other change. Gaps are NaN. So few values give no interval."""
    positions = np.flatnonzero(np.isfinite(values))
    series = values[positions]
    for edge in range(1, min(SHORTEST, len(series))):
        before, after = series[:edge], series[edge : edge + WITNESSES]
        lower, upper = sorted((before, after), key=np.min)
        if lower.min() > 0 and upper.min() / JUMP >= lower.max():
            levels = float(np.median(before)), float(np.median(after))
            index, earliest = int(positions[edge]), int(positions[edge - 1]) + 1
            return ChangePoint(index, *levels, -math.inf, math.inf, earliest, confirmed=len(after) >= SHORTEST)
    return None
