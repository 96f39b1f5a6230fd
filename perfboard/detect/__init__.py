"""Finds the changes in series of numbers. Nothing here knows about databases or git."""

from perfboard.detect.change import ChangePoint, Shape
from perfboard.detect.exact import exact_changes
from perfboard.detect.shared import SharedNoise, shared_noise
from perfboard.detect.steps import change_points

__all__ = ["ChangePoint", "Shape", "SharedNoise", "change_points", "exact_changes", "shared_noise"]
