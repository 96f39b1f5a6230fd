"""Times the workloads of `make bench` and some reductions on a GPU, at twice the size of an H200's L2 cache or more."""

import pytest
import torch
import torch.nn.functional as F
import workloads

pytestmark = pytest.mark.perf(version=1)
each_subject = pytest.mark.parametrize("subject", ["perfboard", "inductor", "eager", "copy"])

WORKLOADS = {
    "fork": (workloads.fork, lambda r: [r(1 << 26)]),
    "pad_permuted": (workloads.pad_permuted, lambda r: [r(8192, 8192).t()]),
    "pack": (workloads.pack, lambda r: [r(1200, 3125, 16).flatten(1)]),
    "unpack_hardswish": (workloads.unpack_hardswish, lambda r: [r(192 * 192, 6, 16, 16), r(96)]),
    "rope": (workloads.rope, lambda r: [r(16, 16, 2048, 128), r(2048, 128), r(2048, 128)]),
    "bias_gelu": (workloads.bias_gelu, lambda r: [r(16384, 3072), r(3072)]),
    "transpose_add": (workloads.transpose_add, lambda r: [r(8192, 8192), r(8192, 8192)]),
    "stencil": (workloads.stencil, lambda r: [r(8192, 8192)]),
    "layernorm": (workloads.layernorm, lambda r: [r(65536, 768), r(65536, 768), r(768), r(768)]),
    "softmax": (workloads.softmax, lambda r: [r(1024, 256, 256), r(256, 256)]),
    "conv1d": (workloads.conv1d, lambda r: [r(16384, 81, 32), r(3, 32, 64)]),
    "matmul_bias_relu": (workloads.matmul_bias_relu, lambda r: [r(784 * 128, 96), r(96, 576), r(576)]),
}
REDUCTIONS = {
    "sum": (lambda x: x.sum(), lambda r: [r(1 << 26).abs_()]),
    "row_sum": (lambda x: x.sum(1), lambda r: [r(8192, 8192)]),
    "column_sum": (lambda x: x.sum(0), lambda r: [r(8192, 8192)]),
    "long_softmax": (lambda x: torch.softmax(x, 1), lambda r: [r(2048, 32768)]),
    "column_softmax": (lambda x: torch.softmax(x, 0), lambda r: [r(256, 1 << 18)]),
    "group_norm": (lambda x, g, b: F.group_norm(x, 32, g, b), lambda r: [r(64, 256, 3136), r(256), r(256)]),
    "max_pool": (lambda x: F.max_pool2d(x, 3, 2, 1), lambda r: [r(4096, 1, 112, 112)]),
}


@each_subject
@pytest.mark.parametrize("case", WORKLOADS)
def test_workload(measure, random, case, subject):
    function, inputs = WORKLOADS[case]
    measure(subject, function, inputs(random))


@pytest.mark.parametrize("subject", ["perfboard", "autotuned"])
@pytest.mark.parametrize("case", ["fork", "stencil"])
def test_misaligned(measure, random, case, subject):
    """Times workloads with misaligned loads, which autotuning may serve with aligned ones."""
    test_workload(measure, random, case, subject)


@each_subject
@pytest.mark.parametrize("case", REDUCTIONS)
def test_reduction(measure, random, case, subject):
    function, inputs = REDUCTIONS[case]
    measure(subject, function, inputs(random))
