"""Sizes that no block divides, for compute-sanitizer. It is collected only where it is named.

Each tensor ends where its memory does, and eager torch runs on the CPU, so that the GPU runs only our kernels.
"""

import pytest
import torch
import torch.nn.functional as F

from perfboard.compiler import pack, unpack
from tests.compiler.gpu.test_gpu_blocks import all_large, stencil  # noqa: F401
from tests.compiler.gpu.test_gpu_kernels import assert_close
from tests.compiler.support import run, tensor

CASES = {
    "one_element": (torch.neg, [[1]]),
    "flat": (torch.neg, [[4099]]),
    "fork": (lambda x: x[4:-4] + x[3:-5], [[4104]]),
    "fork_to_both_ends": (lambda x: x[1:] - x[:-1], [[4097]]),
    "pad": (lambda x: F.pad(x, (1, 3, 2, 0)), [[9, 1020]]),
    "transposed_pad": (lambda x: F.pad(x.t(), (4, 4)).contiguous(), [[132, 72]]),
    "stencil": (stencil, [[7, 1000]]),
    "broadcast": (torch.mul, [[6, 5, 136], [5, 136]]),
    "pack": (lambda x: pack(x, [1, 0], [16, 1], [1, 0]), [[75, 304]]),
    "padded_pack": (lambda x: pack(x, [1, 0], [16, 1], [1, 0], 0.0), [[75, 170]]),
    "unpack": (lambda x: unpack(x, [37, 90], [0, 1], [8, 16]), [[5, 6, 8, 16]]),
    "held_rows": (lambda x: x.softmax(1), [[9, 200]]),
    "looped_rows": (lambda x: x.softmax(1), [[2, 17_000]]),
    "columns": (lambda x: x.amax(0), [[5001, 12]]),
    "split": (lambda x: x.amax(), [[70_008]]),
    "window": (lambda x: F.max_pool2d(x, 3, 2, 1), [[2, 3, 15, 15]]),
    "matmul": (lambda a, b, c: (a @ b + c).relu(), [[70, 40], [40, 72], [72]]),
    "convolution": (lambda x, w: F.conv2d(x, w, stride=2, padding=1), [[2, 6, 9, 9], [20, 6, 3, 3]]),
}


@pytest.mark.parametrize(("dtype", "is_large"), [(torch.float32, False), (torch.bfloat16, True)])
@pytest.mark.parametrize("name", CASES)
def test_values(request, name, dtype, is_large):
    if is_large:
        request.getfixturevalue("all_large")
    function, shapes = CASES[name]
    inputs = [tensor(shape, dtype) for shape in shapes]
    assert_close(run(function, inputs, "sm_90"), function, inputs)
