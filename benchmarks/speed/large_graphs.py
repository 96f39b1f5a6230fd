"""Generates torch functions of any number of ops, in the shapes that make a compiler's time grow faster than linear."""

import torch
import torch.nn.functional as F


def chain(ops: int):
    def function(x):
        for k in range(ops // 4):
            x = torch.relu(x * (1 + k / ops) + 0.5) - k
        return x

    return function, [torch.randn(64, 256)]


def wide(ops: int):
    """Returns a function with many inputs and many outputs, and its inputs."""

    def function(*inputs):
        return [torch.relu(x * 2 + k) - x for k, x in enumerate(inputs)]

    return function, [torch.randn(8, 16 + k % 4) for k in range(ops // 4)]


def reductions(ops: int):
    """Returns a chain of reductions that each need the one before, and its inputs."""

    def function(x):
        for k in range(ops // 4):
            x = torch.relu(x - x.sum(k // 3 % 2, keepdim=True) * 0.01)
        return x

    return function, [torch.randn(64, 256)]


def diamonds(ops: int):
    """Returns a function that reads each value in two places, so its paths double at each step, and its inputs."""

    def function(x):
        for _ in range(ops // 5):
            x = F.pad(x[1:] - x[:-1], (1, 0)) + x
        return x

    return function, [torch.randn(4096)]


def layers(ops: int):
    def function(x, *weights):
        for weight in weights:
            x = F.layer_norm(x + F.gelu(x @ weight), x.shape[-1:]) * 0.5
        return x

    return function, [torch.randn(32, 64), *(torch.randn(64, 64) for _ in range(ops // 5))]


GRAPHS = {make.__name__: make for make in (chain, wide, reductions, diamonds, layers)}
