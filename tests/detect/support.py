"""Seeded noise for the detectors' tests."""

import numpy as np

from perfboard.detect import change_points

SIGMA = 0.02


def noisy(levels, seed=0, noise=SIGMA):
    return np.array(levels) * np.exp(np.random.default_rng(seed).normal(0, noise, np.shape(levels)))


def indices(values, **options):
    return [change.index for change in change_points(values, **options)]
