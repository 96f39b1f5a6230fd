"""Schedule composition: tiling, peeling, padding, hoisting and vectorizing apply together, and cost no dispatch."""

import dataclasses
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from perfboard_cases import Case, Input, each_of

from perfboard.compiler import Schedule, parse

pytestmark = pytest.mark.perf(version=1)

TILED = Schedule().tile([1, 32, 128, 3, 32])
PEELED = TILED.tile([1, 8, 32, 1, 8], peel=range(5))
UNPEELED = TILED.tile([1, 8, 32, 1, 8])
COMPOSED = PEELED.pad(copy=[1, 1, 0], hoist=[3, 0, 0]).vectorize()
COMPOSED_TEXT = """
input x: f32[1, 81, 32]
input w: f32[3, 32, 64]
y = conv(x, w, strides=[2])
schedule y tile(sizes=[1, 32, 128, 3, 32])
schedule y tile(sizes=[1, 8, 32, 1, 8], peel=[0, 1, 2, 3, 4])
schedule y pad(copy=[1, 1, 0], hoist=[3, 0, 0])
schedule y vectorize()
output y
"""


def conv_1d_nwc_wcf(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return F.conv1d(x.permute(0, 2, 1), w.permute(2, 1, 0), stride=2).permute(0, 2, 1).contiguous()


def case(subject: Any, shapes: list[tuple[int, ...]], schedule: Schedule | None) -> Case:
    inputs = [Input(shape, bounds=(-1, 1)) for shape in shapes]
    return Case(subject, inputs, {"library_calls": 0}, settings={"schedule": schedule, "rtol": 1e-4, "atol": 1e-4})


def conv(width: int, channels: int, schedule: Schedule | None) -> Case:
    return case(conv_1d_nwc_wcf, [(1, 2 * width + 1, channels), (3, channels, 64)], schedule)


CASES = {
    "conv_automatic": conv(40, 32, None),
    "conv_composed_in_text": case(parse(COMPOSED_TEXT), [(1, 81, 32), (3, 32, 64)], None),
    "conv_composed_41": conv(41, 33, COMPOSED),
    "conv_composed_55": conv(55, 33, COMPOSED),
    "conv_masked": conv(41, 33, UNPEELED.vectorize()),
    "conv_peeled": conv(41, 33, PEELED.vectorize()),
    "conv_padded": conv(41, 33, UNPEELED.pad().vectorize()),
    "conv_peel_and_pad_on_one_loop": conv(41, 32, Schedule().tile([1, 8, 32, 0, 0], peel=[1]).pad().vectorize()),
    "matmul_transposed_panel": case(
        lambda a, w, b: F.linear(a, w, b).relu(),
        [(50, 24), (70, 24), (70,)],
        Schedule().interchange([1, 0, 2]).tile([6, 16, 0]).parallel([1]).pad([0, 1, 0], hoist=[0, 1, 0]).vectorize(),
    ),
    "matmul_unrolled": case(
        torch.matmul,
        [(48, 30), (30, 64)],
        Schedule()
        .tile([4, 32, 0])
        .parallel([0, 1])
        .pad([1, 0, 0], transpose=[[1, 0], [], []])
        .unroll(2, 4)
        .vectorize(),
    ),
    "maximum_with_neutral_fill": case(
        lambda x: (x - 2).amax(1), [(30, 100)], Schedule().tile([4, 32]).parallel([0]).pad().vectorize(1)
    ),
    "transpose_in_tiles": case(
        lambda a, b: a + b.t(),
        [(100, 72), (72, 100)],
        Schedule().tile([8, 32], peel=[0, 1]).parallel([0]).pad([0, 1, 0], copy=[0, 1, 0]).vectorize(),
    ),
}


@each_of(CASES)
def test_schedule(perf: Any, case: str, target: str) -> None:
    chosen = CASES[case]
    # Triton's interpreter is slow on scheduled convolutions, so without a GPU only their code is recorded.
    if case.startswith("conv") and target != "host" and not torch.cuda.is_available():
        chosen = dataclasses.replace(chosen, inputs=[dataclasses.replace(x, meta=True) for x in chosen.inputs])
    chosen.measure(perf, target)
