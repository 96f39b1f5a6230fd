"""Pad vectorization: a pad keeps its vectors whenever its edges fall between them, whatever the layout in between."""

from typing import Any

import pytest
import torch
import torch.nn.functional as F
from perfboard_cases import Case, Input, each_of, factor

pytestmark = pytest.mark.perf(version=1)

COLUMN_MAJOR = [Input((1024, 1024), strides=(1, 1024))]
LONG = [Input((65536,))]
FULL_WIDTH = factor(4, load_width=16, store_width=16)

CASES = {
    "column_major": Case(
        lambda x: F.pad(x, (4, 4)).relu(), COLUMN_MAJOR, on_gpu=FULL_WIDTH, settings={"output_order": (1, 0)}
    ),
    # Only the layouts of a kernel's inputs and outputs count.
    "row_major_in_between": Case(
        lambda x: F.pad(x, (4, 4)).contiguous().relu(),
        COLUMN_MAJOR,
        on_gpu=FULL_WIDTH,
        settings={"output_order": (1, 0)},
    ),
    "transposing": Case(lambda x: F.pad(x, (4, 4)).relu(), COLUMN_MAJOR, on_gpu=FULL_WIDTH),
    "by_4": Case(lambda x: F.pad(x, (4, 4)), LONG, on_gpu=FULL_WIDTH),
    "by_2": Case(lambda x: F.pad(x, (2, 2)), LONG, on_gpu=factor(2, load_width=8, store_width=16)),
    "by_1": Case(lambda x: F.pad(x, (1, 3)), LONG, on_gpu=factor(1, load_width=4, store_width=16)),
    "right_only": Case(lambda x: F.pad(x, (0, 2)), LONG, on_gpu=factor(2)),
    "crop_and_pad": Case(lambda x: F.pad(x, (-2, 4)), [Input((32, 64, 64))], on_gpu=factor(2)),
    "stacked": Case(lambda x: F.pad(F.pad(x, (-6, -6)), (9, 9)), [Input((32, 64, 36))], on_gpu=factor(1)),
    "middle_dimension": Case(lambda x: F.pad(x, (0, 0, 4, 4)), [Input((64, 1024, 2))], on_gpu=FULL_WIDTH),
    "channels_last": Case(
        lambda x: F.pad(x, (1, 1, 1, 1)), [Input((1, 32, 56, 56), strides=(100352, 1, 1792, 32))], on_gpu=FULL_WIDTH
    ),
    "bf16_by_8": Case(lambda x: F.pad(x, (8, 8)), [Input((128, 1024), torch.bfloat16)], on_gpu=factor(8)),
    "bf16_by_4": Case(lambda x: F.pad(x, (4, 4)), [Input((128, 1024), torch.bfloat16)], on_gpu=factor(4)),
    "between_functions": Case(
        lambda x: F.pad(x.sin(), (4, 8), value=1.0).cos(), [Input((128, 512))], on_gpu=FULL_WIDTH
    ),
}


@each_of(CASES)
def test_pad(perf: Any, case: str, target: str) -> None:
    CASES[case].measure(perf, target)
