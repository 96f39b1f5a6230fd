"""The screen picks the series that an analysis would find changed, and few others."""

import json
import math

import numpy as np
import pytest

from perfboard.detect import change_points
from perfboard.detect.screening import RECENT, SegmentSummary, screen, summarize_segment
from tests.detect.support import noisy


def picked(rows, seen=100):
    return screen([summarize_segment(row[:seen]) for row in rows], rows[:, -RECENT:])


def test_quiet_series_are_seldom_picked():
    assert picked(noisy(np.ones((1000, 110)))).mean() < 0.05


@pytest.mark.parametrize(("after", "length"), [(1.15, 1), (0.9, 3), (1.05, 8), (1.03, 25)])
def test_what_an_analysis_finds_is_picked(after, length):
    rows = noisy([[1] * 100 + [after] * length] * 40)
    changed = np.array([bool(change_points(row, everything=True)) for row in rows])
    assert changed.sum() > 20
    assert picked(rows)[changed].all()


def test_a_step_is_picked_in_noise_with_two_levels():
    slow = np.random.default_rng(1).random((40, 112)) < 0.4
    rows = noisy((1 + 0.6 * slow) * np.repeat([1, 1.15], [100, 12]))
    assert picked(rows).mean() >= 0.95
    assert picked(noisy(1 + 0.6 * slow)).mean() <= 0.2


def test_constant_short_and_empty_series():
    baselines = [
        summarize_segment([0] * 20),
        summarize_segment([0] * 20),
        summarize_segment([1, 1]),
        summarize_segment([]),
    ]
    recent = [[0, 0, math.nan], [0, 1, math.nan], [1, 1, 1], [math.nan] * 3]
    assert screen(baselines, recent).tolist() == [False, True, True, False]
    assert screen([], []).tolist() == []


def test_values_before_the_segment_are_ignored():
    values = noisy([1] * 50 + [2] * 20)
    assert not screen([summarize_segment(values[50:])], [values[-RECENT:]])[0]


def test_a_baseline_can_be_stored():
    summary = summarize_segment([*noisy([1] * 20), math.nan])
    assert SegmentSummary(*json.loads(json.dumps(summary, allow_nan=False))) == summary


def test_rows_must_match_baselines():
    with pytest.raises(ValueError, match="1 summaries, but recent values of 2 series"):
        screen([summarize_segment([1])], [[1], [2]])
