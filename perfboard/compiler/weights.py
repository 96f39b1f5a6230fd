"""Keeps the packed form of a constant input from call to call, for as long as the input stays the same."""

import ctypes
import weakref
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
        # Instances of one module share their code under torch.compile, so each weight has a packing while it lives.
        self._held = weakref.WeakKeyDictionary[torch.UntypedStorage, dict[int, tuple[object, torch.Tensor]]]()

    def current(self, tensors: Sequence[torch.Tensor], sizes: Sizes) -> torch.Tensor:
        """`tensors` match `sources`. A new packing goes into new memory: another thread may still read the old."""
        state = [_state(x, evaluate(span, sizes)) for x, span in zip(tensors, self._spans, strict=True)]
        packings, place = self._held.setdefault(tensors[0].untyped_storage(), {}), tensors[0].storage_offset()
        if (held := packings.get(place)) is None or held[0] != state:
            (packed,) = interpret(specialised(self._graph, sizes), *(x.detach() for x in tensors))
            held = packings[place] = state, packed
        return held[1]


def _state(tensor: torch.Tensor, size: int) -> object:
    """torch counts changes in place, except through `.data` and in inference mode. A sample of bytes shows those."""
    address = tensor.data_ptr()
    memory = memoryview((ctypes.c_char * size).from_address(address))
    version = -1 if tensor.is_inference() else tensor._version
    return (
        weakref.ref(tensor.untyped_storage()),
        address,
        tensor.shape,
        version,
        memory[:: size // SAMPLES | 1].tobytes(),
    )
