"""Opens a stored project for analysis.

It supplies what the analysis package may not import itself: the settings, git, and the plugins' change detectors.
"""

import contextlib
import dataclasses
import functools
import math
import operator
import sys

from perfboard.analysis.detectors import Detector, statistical
from perfboard.analysis.project import Project, is_configured
from perfboard.config import Config
from perfboard.detect import ChangePoint, Shape
from perfboard.detect.changes import Array
from perfboard.plugins.registry import RegistryEntry, registry
from perfboard.policy import Policy
from perfboard.runner.git import commands
from perfboard.runner.plugin_warnings import warn_once
from perfboard.store import ResultStore


def open_project(store: ResultStore, name: str, config: Config) -> Project:
    """Returns the project, with the current folder's settings and git history if that folder is this project's."""
    if not is_configured(name, config):
        return Project(store, name, detectors=detectors_for)
    if config.policy.detectors:
        registry().require("detectors", config.policy.detectors)
    in_git = functools.partial(commands.first_parents, config.root)
    return Project(store, name, config.branch, in_git, config.policy, detectors_for)


def detectors_for(policy: Policy) -> dict[str, Detector]:
    """Returns the installed detectors that a policy names, each guarded against its plugin's errors."""
    if not policy.detectors:
        return {}
    for name in registry().unknown("detectors", policy.detectors):  # the store was last analysed elsewhere
        warn_once({f"detector {name}": f"warning: the detector {name} is not installed, so the default is used"})
    usable = registry().usable("detectors", policy.detectors)
    return {entry.name: Detector(functools.partial(_run_detector, entry), entry.plugin.version) for entry in usable}


def _run_detector(entry: RegistryEntry, values: Array, least_change: float) -> list[ChangePoint]:
    """Runs a plugin's detector. If it fails the default one stands in, since no answer would withdraw every alert."""
    with entry.guarded(), contextlib.redirect_stdout(sys.stderr):  # our output may be JSON
        found = [_validate_change(change, len(values)) for change in entry.value(values.copy(), least_change)]
        return sorted(found, key=lambda change: (not change.confirmed, change.index))
    return statistical(values, least_change)


def _validate_change(change: object, length: int) -> ChangePoint:
    """Checks a change point from a plugin, and returns it in the plain types that a store takes."""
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
