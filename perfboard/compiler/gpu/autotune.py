"""Times a kernel with several shapes of block on this machine's GPU, and remembers the fastest.

A block is the tile of elements that one group of threads computes. Each candidate is a `Tuning`, which doubles or
halves the block and the number of threads that the rules in `schedule/` chose.
"""

import dataclasses
import functools
import json
import warnings
from collections.abc import Callable
from typing import Any

import torch

from perfboard.compiler import cache
from perfboard.compiler.gpu.emit.source import TritonSource
from perfboard.compiler.gpu.launch import KernelLaunch, LaunchSizes
from perfboard.compiler.gpu.schedule.blocks import DEFAULT_TUNING, Tuning
from perfboard.compiler.index.sizes import Sizes, evaluate
from perfboard.compiler.torch_internals import cuda_calls

CANDIDATES = [
    DEFAULT_TUNING,
    *(Tuning(*steps) for steps in [(-1, 0), (1, 0), (0, -1), (0, 1), (-1, -1), (1, 1), (2, 1)]),
    Tuning(realigns=True),
    Tuning(block_doublings=1, realigns=True),
]
WARM_UP, DURATION = 3, 15  # milliseconds for each candidate
MIN_SPEEDUP = 1.02  # a candidate must beat the default by this factor, since less may be noise


def tune(
    write: Callable[[Tuning], TritonSource],
    load: Callable[[TritonSource], Any],
    sizes: Sizes,
    device: int,
    caches: bool,
) -> Tuning:
    """Returns the fastest tuning of a kernel.

    `write` makes the kernel's source for a tuning, and `load` compiles a source and loads it onto the device. If
    `caches` is set, kernels with the same source on the same model of GPU share the result.
    """
    import triton

    default = write(DEFAULT_TUNING)
    kinds = [(buffer.type.dtype, buffer.layout.offset) for buffer in default.signature.pointers]
    parts = "autotune", default.anonymous_text, repr(kinds), torch.cuda.get_device_name(device), triton.__version__

    def measure() -> bytes:
        return json.dumps(dataclasses.asdict(_find_fastest(write, load, sizes, device))).encode()

    try:
        return Tuning(**json.loads(cache.fetch(parts, measure, caches)))
    except torch.OutOfMemoryError:  # the buffers for timing come on top of the real tensors
        warnings.warn("a kernel keeps the rules' blocks: the GPU has too little free memory to tune it", stacklevel=1)
        return DEFAULT_TUNING


def _find_fastest(
    write: Callable[[Tuning], TritonSource], load: Callable[[TritonSource], Any], sizes: Sizes, device: int
) -> Tuning:
    """Times each candidate that gives a different kernel. The default wins unless another beats it by `MIN_SPEEDUP`."""
    from triton.errors import TritonError
    from triton.testing import do_bench

    sources: dict[tuple[str, int], tuple[Tuning, TritonSource]] = {}
    for tuning in CANDIDATES:
        source = write(tuning)
        sources.setdefault((source.text, source.warps), (tuning, source))
    if len(sources) == 1:
        return DEFAULT_TUNING

    cuda = cuda_calls()
    gpu, stream, times = cuda.empty_strided((0,), (1,), torch.uint8).device, cuda.current_stream(device), {}
    buffers = _make_buffers(write(DEFAULT_TUNING), sizes, gpu)
    for tuning, source in sources.values():
        try:
            loaded = load(source)
        except (TritonError, RuntimeError):  # it is too large for the GPU, or one of Triton's passes fails on it
            if tuning == DEFAULT_TUNING:
                raise
            continue
        launch_sizes = LaunchSizes.of(source, sizes)
        tensors = [*buffers, *launch_sizes.allocate(gpu)]
        launch = KernelLaunch(loaded, launch_sizes, [(which, 0) for which in range(len(tensors))])
        call = functools.partial(launch, [tensor.data_ptr() for tensor in tensors], stream)
        times[tuning] = do_bench(call, WARM_UP, DURATION, return_mode="median")
    return min(times, key=lambda tuning: times[tuning] * (1 if tuning == DEFAULT_TUNING else MIN_SPEEDUP))


def _make_buffers(source: TritonSource, sizes: Sizes, device: torch.device) -> list[torch.Tensor]:
    """Returns tensors to time a kernel on, aligned as the real buffers are.

    Integers are zero, which is a valid index. Floats are random, since a tensor core is quicker on zeros than on data.
    """
    tensors, generator = [], torch.Generator(device)  # a private one leaves the user's random numbers alone
    for buffer in source.signature.pointers:
        dtype, offset = buffer.type.dtype, buffer.layout.offset
        whole = torch.zeros(offset + evaluate(buffer.bytes, sizes) // dtype.size, dtype=dtype.value, device=device)
        tensors.append((whole.uniform_(0.5, 1, generator=generator) if whole.is_floating_point() else whole)[offset:])
    return tensors
