"""Keeps the packed form of a constant input from call to call, for as long as the input stays the same."""

import ctypes
from collections.abc import Sequence

import torch

from perfboard.compiler.graph.interpret import interpret
from perfboard.compiler.graph.symbols import specialised
from perfboard.compiler.index.sizes import Sizes, evaluate
from perfboard.compiler.kernel.plan import Packing

SAMPLES = 32


class PackedWeight:
    def __init__(self, packing: Packing) -> None:
        self.sources, self._graph = packing.sources, packing.graph
        self._spans = [buffer.bytes for buffer in packing.sources]
        self._held: tuple[object, list[object], torch.Tensor] | None = None

    def current(self, tensors: Sequence[torch.Tensor], sizes: Sizes) -> torch.Tensor:
        """`tensors` match `sources`. A new packing goes into new memory: another thread may still read the old."""
        state = [_state(x, evaluate(span, sizes)) for x, span in zip(tensors, self._spans, strict=True)]
        if (held := self._held) is None or held[0] != state:
            (packed,) = interpret(specialised(self._graph, sizes), *(x.detach() for x in tensors))
            # Holding the storages keeps other tensors from turning up at their addresses.
            held = self._held = state, [x.untyped_storage() for x in tensors], packed
        return held[2]


def _state(tensor: torch.Tensor, size: int) -> object:
    """torch counts changes in place, except through `.data` and in inference mode. A sample of bytes shows those."""
    address = tensor.data_ptr()
    memory = memoryview((ctypes.c_char * size).from_address(address))
    version = -1 if tensor.is_inference() else tensor._version
    return address, tensor.shape, version, memory[:: size // SAMPLES | 1].tobytes()
