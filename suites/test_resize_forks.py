"""Resize forks: one input read at several offsets. The least aligned read sets the factor, and narrows only itself."""

from typing import Any

import pytest
import torch
import torch.nn.functional as F
from perfboard_cases import Case, Input, each_of, factor

pytestmark = pytest.mark.perf(version=1)

SHORT, LONG = [Input((36,))], [Input((1 << 18,))]
# One load of 16 bytes and four of 4 for each store.
ONE_NARROW = {"vector_factor[x]": 1, "vector_factor[out0]": 4, "load_width": 6.4, "store_width": 16}


def rope(q: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    return q * cos + torch.cat([-q[..., 64:], q[..., :64]], -1) * sin


def three_reads(x: torch.Tensor) -> torch.Tensor:
    y = x.sin()
    return y[4:] + y[2:-2] + y[:-4]


def stencil(x: torch.Tensor) -> torch.Tensor:
    p = F.pad(x, (1, 1, 1, 1))
    return (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]) / 4 - x


CASES = {
    "offsets_4_3": Case(lambda x: x[4:-4] + x[3:-5], SHORT, on_gpu=ONE_NARROW),
    "offsets_3_4": Case(lambda x: x[3:-5] + x[4:-4], SHORT, on_gpu=ONE_NARROW),
    "offsets_4_8": Case(lambda x: x[4:-4] + x[8:], SHORT, on_gpu=factor(4, load_width=16)),
    "offsets_4_2": Case(lambda x: x[4:-4] + x[2:-6], SHORT, on_gpu=factor(2, store_width=16)),
    "long_4_3": Case(lambda x: x[4:-4] + x[3:-5], LONG, on_gpu=ONE_NARROW),
    "long_4_8": Case(lambda x: x[4:-4] + x[8:], LONG, on_gpu=factor(4, load_width=16)),
    "f16_8_4": Case(lambda x: x[8:-8] + x[4:-12], [Input((1 << 18,), torch.float16)], on_gpu=factor(4, store_width=16)),
    "storage_offset_cancels": Case(
        lambda x: x[1:-7] + x[5:-3], [Input((1 << 16,), offset=3)], on_gpu=factor(4, load_width=16)
    ),
    "three_reads": Case(three_reads, [Input((1 << 16,))], on_gpu=factor(2)),
    "across_rows": Case(lambda x: x[1:] - x[:-1], [Input((257, 512))], on_gpu=factor(4, load_width=16)),
    "rows_of_odd_length": Case(lambda x: x[1:] - x[:-1], [Input((257, 511))], on_gpu=factor(1, store_width=16)),
    "two_pads": Case(lambda x: F.pad(x, (0, 0, 2, 2)) + F.pad(x, (0, 0, 0, 4)), [Input((4, 16384))], on_gpu=factor(4)),
    "rope": Case(rope, [Input((2, 8, 64, 128)), Input((64, 128)), Input((64, 128))], on_gpu=factor(4, load_width=16)),
    "stencil": Case(stencil, [Input((256, 512))], on_gpu=factor(1, store_width=16)),
}


@each_of(CASES)
def test_fork(perf: Any, case: str, target: str) -> None:
    CASES[case].measure(perf, target)
