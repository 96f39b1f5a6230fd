"""Defines the workloads that speed is judged on, each as a function and a maker of its inputs."""

import math

import torch
import torch.nn.functional as F


def randn(*shape: int) -> torch.Tensor:
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape)))


def fork(x):
    return x[4:-4] + x[3:-5]


def pad_permuted(x):
    return torch.relu(F.pad(x, (4, 4)))


def pack(x):
    rows, columns = x.shape
    return x.reshape(rows, 1, columns // 16, 16).permute(2, 0, 3, 1).contiguous()


def unpack_hardswish(p, b):
    rows, columns = p.shape[0] * p.shape[2], p.shape[1] * p.shape[3]
    side = math.isqrt(rows)
    y = p.permute(0, 2, 1, 3).reshape(rows, columns).reshape(side, side, columns) + b
    return y * torch.clamp(y + 3, 0, 6) * (1 / 6)


def rope(q, cos, sin):
    half = q.shape[-1] // 2
    return q * cos + torch.cat((-q[..., half:], q[..., :half]), -1) * sin


def bias_gelu(x, b):
    return F.gelu(x + b, approximate="tanh")


def transpose_add(a, b):
    return (a + b.t()).contiguous()


def stencil(x):
    p = F.pad(x, (1, 1, 1, 1))
    return 0.25 * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]) - x


def conv1d(x, w):
    return F.conv1d(x.permute(0, 2, 1), w.permute(2, 1, 0), stride=2).permute(0, 2, 1).contiguous()


def layernorm(x, residual, scale, shift):
    return F.layer_norm(x + residual, x.shape[-1:], scale, shift)


def softmax(x, mask):
    return torch.softmax(x * 0.125 + mask, -1)


def matmul_bias_relu(a, w, b):
    return torch.relu(a @ w + b)


WORKLOADS = {
    "fork_36": (fork, lambda: (randn(36),)),
    "fork_1M": (fork, lambda: (randn(1 << 20),)),
    "fork_32M": (fork, lambda: (randn(1 << 25),)),
    "pad_permuted": (pad_permuted, lambda: (randn(1024, 1024).t(),)),
    "pack_1200x50000": (pack, lambda: (randn(1200, 50000),)),
    "unpack_hardswish": (unpack_hardswish, lambda: (randn(49, 6, 16, 16), randn(96))),
    "rope": (rope, lambda: (randn(2, 16, 256, 128), randn(256, 128), randn(256, 128) + 1)),
    "bias_gelu": (bias_gelu, lambda: (randn(256, 3072), randn(3072))),
    "transpose_add": (transpose_add, lambda: (randn(1024, 1024), randn(1024, 1024) + 1)),
    "stencil": (stencil, lambda: (randn(1024, 1024),)),
    "conv1d": (conv1d, lambda: (randn(1, 81, 32), randn(3, 32, 64))),
    "layernorm": (layernorm, lambda: (randn(1024, 768), randn(1024, 768) + 1, randn(768), randn(768) + 1)),
    "softmax": (softmax, lambda: (randn(12, 256, 256), randn(256, 256))),
    "matmul_bias_relu": (matmul_bias_relu, lambda: (randn(784, 96), randn(96, 576), randn(576))),
}

# About the same work, in sizes that no vector, tile or thread count divides.
ODD_WORKLOADS = {
    "fork_37": (fork, lambda: (randn(37),)),
    "fork_1M": (fork, lambda: (randn(1_000_003),)),
    "fork_32M": (fork, lambda: (randn(33_000_001),)),
    "pad_permuted": (pad_permuted, lambda: (randn(1021, 1033).t(),)),
    "pack_1201x49968": (pack, lambda: (randn(1201, 49968),)),
    "unpack_hardswish": (unpack_hardswish, lambda: (randn(81, 7, 9, 13), randn(91))),
    "rope": (rope, lambda: (randn(3, 11, 251, 126), randn(251, 126), randn(251, 126) + 1)),
    "bias_gelu": (bias_gelu, lambda: (randn(251, 3067), randn(3067))),
    "transpose_add": (transpose_add, lambda: (randn(1021, 1033), randn(1033, 1021))),
    "stencil": (stencil, lambda: (randn(1021, 1033),)),
    "conv1d": (conv1d, lambda: (randn(1, 83, 31), randn(3, 31, 67))),
    "layernorm": (layernorm, lambda: (randn(1021, 771), randn(1021, 771) + 1, randn(771), randn(771) + 1)),
    "softmax": (softmax, lambda: (randn(13, 251, 251), randn(251, 251))),
    "matmul_bias_relu": (matmul_bias_relu, lambda: (randn(787, 97), randn(97, 571), randn(571))),
}
