"""Numbers in, verdicts out. Nothing here knows about databases or git."""

from perfboard.detect.ratio import Estimate, Ratio, are_apart, compare_levels
from perfboard.detect.steps import ChangePoint, change_points, exact_changes

__all__ = ["ChangePoint", "Estimate", "Ratio", "are_apart", "change_points", "compare_levels", "exact_changes"]
