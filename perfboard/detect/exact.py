"""Finds the changes of a metric that has no noise."""

import math
from collections.abc import Iterable

from perfboard.detect.change import ChangePoint, as_series

_ROUNDING = 1 + 1e-9  # 1.0 → 1.1 is within 10%, although the floats differ by a little more


def exact_changes(values: Iterable[float | None], tolerance: float = 0, absolute: float = 0) -> list[ChangePoint]:
    """Every value that differs from the level, which is the first value or that of the last change.

    A difference is let pass if it is at most `tolerance` times the level (0.02 is 2%), or at most `absolute`. The
    level then stays, so small steps add up until they are reported; `earliest` is where the series left the level.
    Values that are not finite are gaps.
    """
    for name, allowed in ("tolerance", tolerance), ("absolute", absolute):
        if not allowed >= 0:
            raise ValueError(f"{name} must be zero or more, not {allowed}")
    changes = []
    level, last_at_level = math.nan, 0
    for index, value in enumerate(as_series(values).tolist()):
        if math.isnan(value):
            continue
        if abs(value - level) > max(absolute, tolerance * abs(level)) * _ROUNDING:
            changes.append(ChangePoint(index, level, value, earliest=last_at_level + 1))
        elif value != level and not math.isnan(level):
            continue
        level, last_at_level = value, index
    return changes
