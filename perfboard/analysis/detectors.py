"""Defines the built-in detectors of a noisy series' changes. Settings choose one by name, and plugins add others."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from perfboard.detect import ChangePoint, change_points, exact_changes
from perfboard.detect.changes import Array
from perfboard.detect.steps import early_jump
from perfboard.policy import Policy

DEFAULT = "statistical"


@dataclass(frozen=True)
class Detector:
    """Holds a function that finds a series' changes, and its version."""

    find: Callable[[Array, float], Sequence[ChangePoint]]  # takes the values, and the least change as a fraction
    version: str = ""  # when it changes, a store is analysed again


# Returns, by name, the detectors that a policy asks for and that are installed.
DetectorLookup = Callable[[Policy], Mapping[str, Detector]]


def no_detectors(policy: Policy) -> Mapping[str, Detector]:
    return {}


def statistical(values: Array, least_change: float) -> list[ChangePoint]:
    """Returns every sudden step and gradual drift that stands out from the noise.

    This detector is the default, and is also used in place of one that is not installed.

    Changes smaller than `least_change` are kept, since they may add up.
    """
    found = change_points(values, everything=True)
    jump = early_jump(values[: min((change.index for change in found), default=len(values))])
    return [jump, *found] if jump else found


def threshold(values: Array, least_change: float) -> list[ChangePoint]:
    """Returns every move of more than `least_change` from the last level, with no allowance for noise."""
    return exact_changes(values, least_change)
