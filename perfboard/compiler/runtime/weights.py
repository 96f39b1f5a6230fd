"""Keeps packed copies of the weights that the user has declared frozen with `pack_weights=True`.

A packed copy has the weight's elements in the order in which its matmul or convolution reads them fastest.
"""

import weakref
from collections.abc import Sequence

import torch

from perfboard.compiler.graph.interpret import interpret
from perfboard.compiler.kernel.plan import Packing
from perfboard.compiler.torch_internals import version_of


class PackedWeight:
    """Computes the packed copy of a weight, and keeps it until the weight is replaced or changed."""

    def __init__(self, packing: Packing) -> None:
        self.sources, self._graph = packing.sources, packing.graph
        # Instances of one module share their code under torch.compile, so each weight has a packing while it lives.
        self._held = weakref.WeakKeyDictionary[torch.UntypedStorage, dict[int, tuple[object, torch.Tensor]]]()

    def current(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        """Returns the packed copy of the tensors, which are the values of `sources`.

        A new copy goes into new memory, because another thread may still be reading the old one.
        """
        state = [_identity(x) for x in tensors]
        packings, place = self._held.setdefault(tensors[0].untyped_storage(), {}), tensors[0].data_ptr()
        if (held := packings.get(place)) is None or held[0] != state:
            (packed,) = interpret(self._graph, *(x.detach() for x in tensors))
            held = packings[place] = state, packed
        return held[1]


def _identity(tensor: torch.Tensor) -> object:
    """Returns a value that differs between weights, and after any change that torch counts, such as a reload."""
    if tensor.is_inference():  # it has no version counter, so it must be packed again on every call
        return object()
    return weakref.ref(tensor.untyped_storage()), tensor.data_ptr(), version_of(tensor)
