"""Hands analysis the detectors that a project's settings name."""

import contextlib
import dataclasses
import functools
import math
import operator
import sys

from perfboard.analysis.detectors import Detector, statistical
from perfboard.detect import ChangePoint, Shape
from perfboard.detect.changes import Array
from perfboard.plugins.entries import Entry
from perfboard.plugins.registry import registry
from perfboard.policy import Policy
from perfboard.runner.plugin_warnings import warn_once


def detectors_for(policy: Policy) -> dict[str, Detector]:
    if not policy.detectors:
        return {}
    for name in registry().unknown("detectors", policy.detectors):  # the store was last analysed elsewhere
        warn_once({f"detector {name}": f"warning: the detector {name} is not installed, so the default is used"})
    usable = registry().usable("detectors", policy.detectors)
    return {entry.name: Detector(functools.partial(_changes, entry), entry.plugin.version) for entry in usable}


def _changes(entry: Entry, values: Array, least_change: float) -> list[ChangePoint]:
    """The default stands in for one that fails: finding nothing would withdraw every alert."""
    with entry.guarded(), contextlib.redirect_stdout(sys.stderr):  # ours may be JSON
        found = [_checked(change, len(values)) for change in entry.value(values.copy(), least_change)]
        return sorted(found, key=lambda change: (not change.confirmed, change.index))
    return statistical(values, least_change)


def _checked(change: object, length: int) -> ChangePoint:
    """In the plain types that a store takes."""
    if not isinstance(change, ChangePoint):
        raise TypeError(f"a detector must give perfboard.detect.ChangePoint objects, not {type(change).__name__}")
    earliest, index, latest = map(operator.index, (change.earliest, change.index, change.latest))
    if not 0 < index < length or not earliest <= index <= latest < length:
        raise ValueError(f"a change at index {index}, between {earliest} and {latest}, does not fit {length} values")
    before, after, low, high = map(float, (change.before, change.after, change.low, change.high))
    if not math.isfinite(before) or not math.isfinite(after):
        raise ValueError("the levels of a change must be finite")
    return dataclasses.replace(
        ChangePoint(index, before, after, low, high, earliest, latest, change.certainty),
        shape=Shape(change.shape),
        confirmed=bool(change.confirmed),
    )
