"""The model's benchmarks: each stage on this machine's CPU, and compiled for an H100, which need not be present."""

import model
import pytest
import torch

pytestmark = [pytest.mark.perf(version=1), pytest.mark.parametrize("target", ["host", "sm_90"])]


def test_smooth(perf, target):
    perf.compile(model.smooth, [torch.randn(model.SAMPLES)], target)


def test_tile_weights(perf, target):
    perf.compile(model.tile_weights, [torch.randn(128, model.HIDDEN)], target)


def test_head(perf, target):
    perf.compile(model.head, [torch.randn(49, 6, 16, 16), torch.randn(96)], target, options=model.OPTIONS)
