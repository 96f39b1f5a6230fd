"""The ways of finding a noisy series' changes. Settings name them, and plugins supply them from above."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from perfboard.detect import ChangePoint, change_points, exact_changes
from perfboard.detect.changes import Array
from perfboard.detect.steps import early_jump
from perfboard.policy import Policy

DEFAULT = "statistical"


@dataclass(frozen=True)
class Detector:
    find: Callable[[Array, float], Sequence[ChangePoint]]  # from the values and the least change, as a fraction
    version: str = ""  # with another one, a store is analysed again


DetectorLookup = Callable[[Policy], Mapping[str, Detector]]  # by name, those that a policy asks for and that are there


def no_detectors(policy: Policy) -> Mapping[str, Detector]:
    return {}


def statistical(values: Array, least_change: float) -> list[ChangePoint]:
    """Also for a series whose detector is not there. Changes that are too small are kept, since they may add up."""
    found = change_points(values, everything=True)
    jump = early_jump(values[: min((change.index for change in found), default=len(values))])
    return [jump, *found] if jump else found


def threshold(values: Array, least_change: float) -> list[ChangePoint]:
    return exact_changes(values, least_change)
