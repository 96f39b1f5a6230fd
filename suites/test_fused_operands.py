"""Fused operands: a large matmul or convolution takes in a `cat` or a cast, and still fits in shared memory."""

import dataclasses
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from perfboard_cases import Case, Input, each_of

pytestmark = pytest.mark.perf(version=1)


def bf16(*shape: int) -> Input:
    return Input(shape, torch.bfloat16, meta=True)


def channels_last(batch: int, channels: int, side: int) -> Input:
    strides = (side * side * channels, 1, side * channels, channels)
    return Input((batch, channels, side, side), torch.bfloat16, strides, meta=True)


CASES = {
    "linear_of_cat": Case(
        lambda w, *parts: F.linear(torch.cat(parts, 1), w), [bf16(2048, 1536), *[bf16(2048, 256)] * 6]
    ),
    "matmul_of_casts": Case(lambda a, b: a.bfloat16() @ b.bfloat16(), [Input((2048, 2048), meta=True)] * 2),
    "conv_of_cat": Case(
        lambda w, *parts: F.conv2d(torch.cat(parts, 1), w, padding=1),
        [channels_last(256, 384, 3), *[channels_last(8, 64, 56)] * 6],
    ),
}


@each_of(CASES)
def test_fused(perf: Any, case: str, target: str) -> None:
    # AMD's matrix units leave four adjacent results in each thread, which in bf16 are half a vector.
    dataclasses.replace(CASES[case], may_narrow=["gfx942"]).measure(perf, target)
