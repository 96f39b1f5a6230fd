"""Times generated matmuls, convolutions and attention beside torch's own. `make gpu` runs these only on request."""

import pytest
import torch
import torch.nn.functional as F

pytestmark = [pytest.mark.perf(version=1), pytest.mark.parametrize("subject", ["perfboard", "eager"])]

# Rows, depth and columns.
MATMULS = [
    (784, 96, 576),
    (128, 768, 3072),
    (128, 3072, 768),
    (128, 768, 50257),
    (8, 4096, 4096),
    (512, 512, 512),
    (1024, 1024, 1024),
    (2048, 2048, 2048),
    (4096, 4096, 4096),
    (65536, 256, 256),
]
# Batch, channels, height and width, filters, window and stride.
CONVOLUTIONS = [
    (1, 3, 224, 64, 7, 2),
    (1, 64, 56, 64, 3, 1),
    (1, 256, 14, 256, 3, 1),
    (1, 2048, 7, 512, 1, 1),
    (32, 3, 224, 64, 7, 2),
    (32, 64, 56, 64, 3, 1),
    (32, 256, 56, 64, 1, 1),
    (32, 256, 14, 256, 3, 1),
]
ATTENTIONS = [(1, 12, 128, 64), (8, 12, 512, 64), (4, 16, 2048, 64)]


def each_of(shapes):
    return pytest.mark.parametrize("case", ["x".join(map(str, shape)) for shape in shapes])


@each_of(MATMULS)
def test_matmul(measure, random, case, subject):
    m, k, n = map(int, case.split("x"))
    measure(subject, lambda x, w, b: torch.relu(F.linear(x, w, b)), [random(m, k), random(n, k), random(n)])


@each_of(CONVOLUTIONS)
def test_convolution(measure, random, case, subject):
    batch, channels, side, filters, window, stride = map(int, case.split("x"))
    inputs = [random(batch, channels, side, side), random(filters, channels, window, window), random(filters)]
    measure(subject, lambda x, w, b: torch.relu(F.conv2d(x, w, b, stride, window // 2)), inputs)


@each_of(ATTENTIONS)
def test_attention(measure, random, case, subject):
    inputs = [random(*map(int, case.split("x"))) for _ in range(3)]
    measure(subject, lambda q, k, v: F.scaled_dot_product_attention(q, k, v), inputs)
