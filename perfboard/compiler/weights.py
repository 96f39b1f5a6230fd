"""Keeps the packed form of a constant input from call to call, for as long as the input stays the same."""

import ctypes
from collections.abc import Sequence

import torch

from perfboard.compiler.graph.symbols import specialised
from perfboard.compiler.index.sizes import Sizes, evaluate
from perfboard.compiler.memory import allocator
from perfboard.compiler.pipeline import Dispatch

SAMPLES = 32


class PackedWeight:
    def __init__(self, dispatch: Dispatch) -> None:
        (self.buffer,) = dispatch.kernel.written
        self.sources = [buffer for buffer in dispatch.kernel.buffers if buffer != self.buffer]
        self._dispatch, self._position = dispatch, dispatch.kernel.buffers.index(self.buffer)
        self._held: tuple[object, list[object], torch.Tensor] | None = None

    def current(self, tensors: Sequence[torch.Tensor], sizes: Sizes) -> torch.Tensor:
        """`tensors` match `sources`. A new packing goes into new memory: another thread may still read the old."""
        state = [_state(x, evaluate(b.bytes, sizes)) for x, b in zip(tensors, self.sources, strict=True)]
        if (held := self._held) is None or held[0] != state:
            packed = allocator(specialised(self.buffer, sizes), tensors[0].device)()
            self._dispatch.code.launch([*tensors[: self._position], packed, *tensors[self._position :]], sizes)
            # Holding the storages keeps other tensors from turning up at their addresses.
            held = self._held = state, [x.untyped_storage() for x in tensors], packed
        return held[2]


def _state(tensor: torch.Tensor, size: int) -> object:
    """torch counts changes in place, except through `.data` and in inference mode. A sample of bytes shows those."""
    address = tensor.data_ptr()
    memory = memoryview((ctypes.c_char * size).from_address(address))
    version = -1 if tensor.is_inference() else tensor._version
    return address, tensor.shape, version, memory[:: size // SAMPLES | 1].tobytes()
