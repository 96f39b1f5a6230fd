"""Finds the changes in series of numbers. Nothing here knows about databases or git.

- changes.py: `ChangePoint`, the checks of input, and the changes of a series without noise.
- steps.py: the changes of a noisy series. It reads them off the model that model.py fits, from the Potts segmentation
  in potts.py, the estimates of the noise in noise.py and the piecewise-linear regression in drift.py.
- shared.py: a one-factor model of the noise that many series share, such as a slow machine's.
- screening.py: control charts that pick the few series worth analysing again.
- two_sample.py: tests of whether two commits differ, with or without paired measurements.
"""

from perfboard.detect.changes import ChangePoint, Shape, exact_changes
from perfboard.detect.shared import SharedNoise, shared_noise
from perfboard.detect.steps import change_points

__all__ = ["ChangePoint", "Shape", "SharedNoise", "change_points", "exact_changes", "shared_noise"]
