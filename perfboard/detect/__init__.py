"""Finds the changes in series of numbers. Nothing here knows about databases or git."""

from perfboard.detect.changes import ChangePoint, Shape, exact_changes
from perfboard.detect.shared import SharedNoise, shared_noise
from perfboard.detect.steps import change_points

__all__ = ["ChangePoint", "Shape", "SharedNoise", "change_points", "exact_changes", "shared_noise"]
