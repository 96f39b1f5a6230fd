"""Computes a call's signature, which is all that compiled code assumes about its arguments, and tests calls against it.

The signature covers each tensor's shape, strides, type, alignment and device, and the values of other arguments. The
checks that Python's variables are unchanged are in `frontend/python_state/`.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from perfboard.compiler.errors import StorageError, UnsupportedError
from perfboard.compiler.frontend.source import argument_key
from perfboard.compiler.graph.types import ALIGNMENT, Layout
from perfboard.compiler.index.sizes import static
from perfboard.compiler.torch_internals import TensorGuards, is_any_autocast_enabled, is_fake_mode_active

Matcher = Callable[[Sequence[Any]], bool]


def signature(arguments: Sequence[Any]) -> Hashable:
    """Returns a key for the arguments. Calls with equal keys can run the same code."""
    try:
        return tuple([_tensor_signature(x) if isinstance(x, torch.Tensor) else argument_key(x) for x in arguments])
    except RuntimeError as error:
        raise UnsupportedError(f"inputs must be ordinary dense tensors: {error}") from None


def _tensor_signature(x: torch.Tensor) -> Hashable:
    described = x.shape, x.stride(), x.dtype, _misalignment(x), x.device, x.is_neg(), type(x)
    require_storage(x)
    return described


def require_storage(x: torch.Tensor) -> None:
    """Raises `StorageError` if a tensor reaches past the end of its storage.

    A storage can be resized under its tensors, as FSDP does to free it, and their sizes and strides do not show that.
    """
    if x.is_meta or _takes_over_dispatch(x) or not (span := _span(x)):
        return
    needed, held = (x.storage_offset() + span) * x.itemsize, x.untyped_storage().nbytes()
    if held < needed:
        raise StorageError(
            f"a tensor of shape {list(x.shape)} has no data: it needs {needed} bytes of a storage that has {held}"
        )


def holds_its_data(x: torch.Tensor) -> bool:
    """Tells whether a kernel can read the tensor's elements at its address."""
    return not _takes_over_dispatch(x) and (_misalignment(x) is not None or not x.numel())


def memory_of(x: torch.Tensor) -> range:
    """Returns the addresses from a tensor's first element to the end of its last."""
    return range(x.data_ptr(), x.data_ptr() + _span(x) * x.itemsize)


def _span(x: torch.Tensor) -> int:
    return x.numel() if x.is_contiguous() else static(Layout(x.stride()).span(x.shape))


def _takes_over_dispatch(x: torch.Tensor) -> bool:
    """Tells whether a tensor's class handles operators itself. Like a fake tensor, it may then have no data."""
    return type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def _misalignment(x: torch.Tensor) -> int | None:
    """Returns a tensor's address modulo `ALIGNMENT`, or None if it has no memory, as under `functionalize`.

    torch adds a view's offset even to a null address, so an address that equals the offset also means no memory.
    """
    address = x.data_ptr()
    return address % ALIGNMENT if address and address != x.storage_offset() * x.itemsize else None


def refuse_fake_mode() -> None:
    """Raises under a fake mode, where the tensors that a call keeps for later would have no memory."""
    if is_fake_mode_active():
        raise UnsupportedError("a compiled program cannot run while torch traces with fake tensors")


def torch_settings() -> Hashable:
    """Returns the settings of torch that every trace depends on: the default type, and autocast."""
    if not is_any_autocast_enabled():
        return torch.get_default_dtype()
    casts = [torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) for kind in ("cpu", "cuda")]
    return torch.get_default_dtype(), *casts


def matcher(arguments: Sequence[Any]) -> Matcher:
    """Returns a quick test of whether another call has the same signature as this one.

    The test never accepts another signature, though it may reject the same one. It keeps no tensor alive.
    """
    count = len(arguments)
    positions = [k for k, x in enumerate(arguments) if isinstance(x, torch.Tensor)]
    if len(positions) != count:
        same_tensors = matcher([arguments[k] for k in positions])
        others = [(k, type(x), argument_key(x)) for k, x in enumerate(arguments) if k not in positions]
        return lambda given: (
            len(given) == count
            and all([type(given[k]) is kind and argument_key(given[k]) == value for k, kind, value in others])  # noqa: C419
            and same_tensors([given[k] for k in positions])
        )

    # Dynamo's test of types, devices, sizes, strides and such flags as the negative bit.
    check = TensorGuards(*arguments, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
    places = [(k, _misalignment(x), _span(x), x.itemsize) for k, x in enumerate(arguments)]

    def matches(given: Sequence[Any]) -> bool:
        if len(given) != count or not check(*given):
            return False
        for k, misalignment, span, itemsize in places:
            x = given[k]
            if x.data_ptr() % ALIGNMENT != misalignment:
                return False
            if x.untyped_storage().nbytes() < (x.storage_offset() + span) * itemsize:
                return False
        return True

    return matches
