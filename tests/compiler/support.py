"""Inputs with awkward layouts, and ways to run a function on each back end."""

import dataclasses
import importlib.util

import pytest
import torch

from perfboard.compiler import compile
from perfboard.compiler.targets import TARGETS, gpu_of, resolve_target
from perfboard.plugins.compilers.own import move_tensor

needs_triton = pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="Triton is not installed")
BACK_ENDS = ["host", pytest.param("sm_90", marks=needs_triton)]


def shaped_like(name):
    """The host's instructions with another target's schedule and masks, so that any machine can run them."""
    other = TARGETS[name]
    return dataclasses.replace(
        resolve_target("host"),
        vector_bytes=other.vector_bytes,
        masks_all=other.masks_all,
        masks_word_loads=other.masks_word_loads,
    )


def tensor(shape, dtype=torch.float32, strides=None, offset=0, seed=0):
    """Random values. The floats that lie between and before them in the storage are NaN."""
    strides = torch.empty(shape, device="meta").stride() if strides is None else strides
    span = offset + 1 + sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True))
    generator = torch.Generator().manual_seed(seed)
    if not dtype.is_floating_point:
        low, high = {torch.bool: (0, 2), torch.uint8: (0, 200)}.get(dtype, (-100, 100))
        return torch.randint(low, high, (span,), generator=generator).to(dtype).as_strided(shape, strides, offset)
    storage = torch.full((span,), float("nan"), dtype=dtype)
    used = torch.arange(span).as_strided(shape, strides, offset).reshape(-1)
    storage[used] = torch.randn(span, generator=generator, dtype=torch.float64).to(dtype)[used]
    return storage.as_strided(shape, strides, offset)


def meta(*shape, dtype=torch.float32, strides=None, offset=0):
    empty = torch.empty(shape, dtype=dtype, device="meta")
    return torch.empty(1 << 50, dtype=dtype, device="meta").as_strided(shape, strides or empty.stride(), offset)


def run(function, inputs, target="host", **settings):
    """GPU code runs on a GPU if there is one, and otherwise under Triton's interpreter."""
    if target != "sm_90":
        return compile(function, inputs, target, **settings)(*inputs)
    if not torch.cuda.is_available():
        return compile(function, inputs, target, **settings).interpret(*inputs)
    inputs = [move_tensor(x, torch.device("cuda")) for x in inputs]
    return torch.utils._pytree.tree_map(
        lambda y: move_tensor(y, torch.device("cpu")), compile(function, inputs, **settings)(*inputs)
    )


def runner(graph, target, **settings):
    """Like `run`, for a graph that is compiled once and called many times."""
    if target != "sm_90" or not torch.cuda.is_available():
        program = compile(graph, None, target, **settings)
        return program.interpret if target == "sm_90" else program
    program, cpu, gpu = (
        compile(graph, None, gpu_of(torch.device("cuda")), **settings),
        *map(torch.device, ("cpu", "cuda")),
    )
    return lambda *inputs: torch.utils._pytree.tree_map(
        lambda y: move_tensor(y, cpu), program(*(move_tensor(x, gpu) for x in inputs))
    )


def assert_matches_eager(function, inputs, target="host", exact=False, **settings):
    tolerance = {"rtol": 0, "atol": 0} if exact else {}
    torch.testing.assert_close(
        run(function, inputs, target, **settings), function(*inputs), equal_nan=True, **tolerance
    )
