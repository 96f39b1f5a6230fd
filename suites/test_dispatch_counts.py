"""Dispatch counts: no reshape, pad or permutation between pointwise ops costs a launch."""

from typing import Any

import pytest
import torch
import torch.nn.functional as F
from perfboard_cases import Case, Input, each_of, factor

from perfboard.compiler import pack, parse, unpack

pytestmark = pytest.mark.perf(version=1)

TILES_AND_BIAS = [Input((49, 6, 16, 16)), Input((96,))]

INPUTS = """
input tiles: f32[49, 6, 16, 16]
input bias: f32[96]
"""
EXPANDED = """
flat = unpack({source}, shape=[784, 96], inner_dims_pos=[0, 1], inner_tiles=[16, 16])
image = expand_shape(flat, groups=[[0, 1], [2]], shape=[28, 28, 96])
biased = add(image, bias)
"""
COLLAPSED = "rows = collapse_shape(biased, groups=[[0, 1], [2]])\n"
UNIT_PAD = """
batched = expand_shape(tiles, groups=[[0, 1], [2], [3], [4]], shape=[1, 49, 6, 16, 16])
padded = pad(batched, low=[0, 0, 0, 0, 0], high=[0, 0, 0, 0, 0], value=0.0)
squeezed = collapse_shape(padded, groups=[[0, 1], [2], [3], [4]])
"""


def graph(*parts: str, last: str = "biased") -> Any:
    return parse("".join([INPUTS, *parts, f"y = hardswish({last})\noutput y\n"]))


def head(tiles: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return F.hardswish(unpack(tiles, (784, 96), [0, 1], [16, 16]).reshape(28, 28, 96) + bias)


def head_of_padded_batch(tiles: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    """The pad really grows a unit dimension here, so half of the result is the bias alone."""
    flat = unpack(F.pad(tiles[None], (0,) * 9 + (1,)), (2, 784, 96), [1, 2], [16, 16])
    return F.hardswish(flat.reshape(2, 28, 28, 96) + bias)


def qkv(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return torch.cat([q, k, v], 2).permute(0, 3, 1, 2, 4).reshape(1, 32, -1)


def large(subject: Any, inputs: list[Input]) -> Case:
    """A matmul or convolution in bf16 with the largest blocks, whose fused operands must still fit in shared memory.

    AMD's matrix units leave four adjacent results in each thread, which are half a vector.
    """
    return Case(subject, inputs, may_narrow=["hip"])


def bf16(*shape: int) -> Input:
    return Input(shape, torch.bfloat16, meta=True)


def channels_last(batch: int, channels: int, side: int) -> Input:
    strides = (side * side * channels, 1, side * channels, channels)
    return Input((batch, channels, side, side), torch.bfloat16, strides, meta=True)


CASES = {
    "unpack_expand": Case(graph(EXPANDED.format(source="tiles")), TILES_AND_BIAS, on_gpu=factor(4)),
    "unpack_expand_collapse": Case(
        graph(EXPANDED.format(source="tiles"), COLLAPSED, last="rows"), TILES_AND_BIAS, on_gpu=factor(4)
    ),
    "unit_pad_unpack_expand": Case(
        graph(UNIT_PAD, EXPANDED.format(source="squeezed")), TILES_AND_BIAS, on_gpu=factor(4)
    ),
    "unit_pad_unpack_expand_collapse": Case(
        graph(UNIT_PAD, EXPANDED.format(source="squeezed"), COLLAPSED, last="rows"), TILES_AND_BIAS, on_gpu=factor(4)
    ),
    "growing_unit_pad": Case(head_of_padded_batch, TILES_AND_BIAS, on_gpu=factor(4)),
    "traced": Case(head, TILES_AND_BIAS, on_gpu=factor(4)),
    "unpack_to_pack": Case(lambda t, b: pack(head(t, b).flatten(0, 1), [0, 1], [8, 32]), TILES_AND_BIAS),
    "truncating_unpack": Case(
        lambda t, b: unpack(t, (380, 2), [0, 1], [16, 16]) + b, [Input((24, 1, 16, 16)), Input((2,))]
    ),
    "transpose_pad_pack": Case(lambda x: pack(x.t(), [0, 1], [8, 32], padding_value=0.0), [Input((250, 137))]),
    "qkv_cat": Case(qkv, [Input((1, 8, heads, 32, 128), torch.bfloat16) for heads in (4, 1, 1)], on_gpu=factor(8)),
    "pixel_shuffle": Case(lambda x: F.pixel_shuffle(x, 2).tanh(), [Input((1, 16, 64, 64))]),
    "channel_shuffle": Case(
        lambda x, b: (x.reshape(4, 8, 784).transpose(0, 1).reshape(32, 784) + b).relu(),
        [Input((32, 784)), Input((32, 1))],
    ),
    "outputs_of_two_shapes": Case(lambda x: (F.pad(x, (4, 4)), x.relu()), [Input((65536,))], on_gpu=factor(4)),
    "linear_of_cat": large(lambda w, *xs: F.linear(torch.cat(xs, 1), w), [bf16(2048, 1536), *[bf16(2048, 256)] * 6]),
    "matmul_of_casts": large(lambda a, b: a.bfloat16() @ b.bfloat16(), [Input((2048, 2048), meta=True)] * 2),
    "conv_of_cat": large(
        lambda w, *xs: F.conv2d(torch.cat(xs, 1), w, padding=1),
        [channels_last(256, 384, 3), *[channels_last(8, 64, 56)] * 6],
    ),
    # What fusion is worth: unpack, the bias, and hardswish's add, max, min, mul and div, each on its own.
    "fusion_off": Case(head, TILES_AND_BIAS, {"dispatches": 7}, settings={"options": {"fuse": False}}),
}


@each_of(CASES)
def test_dispatches(perf: Any, case: str, target: str) -> None:
    CASES[case].measure(perf, target)
