"""Stops torch's Python dispatcher from rewriting resizing and dropout into something that differs from eager torch.

Under torch.compile and with symbolic sizes, that dispatcher applies torch's own rewrites before our decompositions are
consulted. So while any trace is running, its kernels for these operators are replaced.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from perfboard.compiler.frontend.lowerings.as_strided import in_memory_order
from perfboard.compiler.frontend.tracing.decompositions import bernoulli_in_place
from perfboard.compiler.frontend.tracing.resizing import LINEAR, NEAREST
from perfboard.compiler.torch_internals import (
    DispatchKey,
    python_kernels,
    set_python_kernels,
    suggest_memory_format,
    upsample_output_size,
)

aten = torch.ops.aten

_REWRITING = (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd)
_lock = threading.Lock()
_traces: list[None] = []  # an entry for each trace that is running, in any thread
_original_kernels: dict[Any, dict[DispatchKey, Any]] = {}


@contextlib.contextmanager
def match_eager_kernels() -> Iterator[None]:
    """Makes the traces inside the block resize images and draw random masks as eager torch does."""
    with _lock:
        if not _traces:
            for op, kernels in _replacements().items():
                original = _original_kernels[op] = python_kernels(op)
                kept = {key: kernel for key, kernel in original.items() if key not in _REWRITING}
                set_python_kernels(op, kept | kernels)
        _traces.append(None)
    try:
        yield
    finally:
        with _lock:
            _traces.pop()
            while not _traces and _original_kernels:
                set_python_kernels(*_original_kernels.popitem())


def _replacements() -> dict[Any, dict[DispatchKey, Any]]:
    """Returns the Python kernels to install, by operator and dispatch key.

    An operator that is left without a kernel for the keys in `_REWRITING` reaches our decompositions unchanged.
    """
    found: dict[Any, dict[DispatchKey, Any]] = {aten.bernoulli_.float: {DispatchKey.Autograd: bernoulli_in_place}}
    for packet in *NEAREST, *LINEAR:
        found[packet.default] = {}
        found[packet.vec] = dict.fromkeys(_REWRITING, functools.partial(_resize_by_sizes, packet.default))
        result = functools.partial(_resize_gradient_result, packet in LINEAR)
        found[getattr(aten, f"{packet.__name__}_backward").default] = {DispatchKey.Meta: result}
    by_torch = python_kernels(aten.dropout.default)[DispatchKey.CompositeImplicitAutograd]
    found[aten.dropout.default] = dict.fromkeys(_REWRITING, functools.partial(_dropout, by_torch))
    return found


def _resize_by_sizes(op: Callable[..., Tensor], x: Tensor, sizes: Sequence[int] | None, *others: Any) -> Tensor:
    """Turns scale factors into output sizes and resizes. torch's own code for that would fix every symbolic size."""
    *align_corners, scales = others
    sizes = upsample_output_size(x.shape, sizes, scales)
    return op(x, sizes, *align_corners, *(scales or ()))


def _resize_gradient_result(
    is_linear: bool, gradient: Tensor, sizes: Sequence[int], shape: Sequence[int], *_: Any
) -> Tensor:
    """Makes the empty result of a resize's gradient. For most of them, torch has a shape rule only for static sizes."""
    layout = suggest_memory_format(gradient) if is_linear or len(shape) == 4 else torch.contiguous_format
    return torch.empty(shape, dtype=gradient.dtype, device="meta", memory_format=layout)


def _dropout(by_torch: Callable[..., Tensor], x: Tensor, p: float, train: bool) -> Tensor:
    """Draws a CPU's mask in memory order, as eager torch does. torch's rewrite alone would draw in row-major order."""
    if not (train and x.is_cpu):
        return by_torch(x, p, train)
    return in_memory_order(lambda permuted: by_torch(permuted, p, train), x)
