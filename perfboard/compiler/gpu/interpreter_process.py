"""The helper process of `interpreter`. It fills in what Triton's interpreter lacks, and checks every address."""

import os
import pickle
import sys
import traceback
import types
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

from perfboard.compiler.gpu.loader import load_module
from perfboard.compiler.gpu.source import ENTRY
from perfboard.compiler.graph.functions import FUNCTIONS

Builder = interpreter.InterpreterBuilder


def _through_torch(function: Callable[..., torch.Tensor]) -> Callable[..., Any]:
    def call(*operands: Any) -> Any:
        result = function(*(torch.tensor(operand.handle.data) for operand in operands)).numpy()
        shape = np.broadcast_shapes(*(tuple(map(int, operand.shape)) for operand in operands))
        dtype = operands[0].dtype
        return tl.tensor(interpreter.TensorHandle(result, dtype), tl.block_type(dtype, list(shape)) if shape else dtype)

    return call


LIBDEVICE = types.SimpleNamespace(
    rint=_through_torch(torch.round), **{name: _through_torch(spec.reference) for name, spec in FUNCTIONS.items()}
)


def _round_like_hardware() -> None:
    """The interpreter's own conversions of bf16 truncate, and flush subnormal numbers."""
    plain = Builder.cast_impl

    def cast(self: Any, source: Any, to: Any) -> Any:
        if (source.dtype.scalar, to.scalar) == (tl.float32, tl.bfloat16):
            return interpreter.TensorHandle(torch.tensor(source.data).bfloat16().view(torch.uint16).numpy(), to.scalar)
        if (source.dtype.scalar, to.scalar) == (tl.bfloat16, tl.float32):
            return interpreter.TensorHandle((source.data.astype(np.uint32) << 16).view(np.float32), to.scalar)
        return plain(self, source, to)

    Builder.cast_impl = cast


def _type_comparisons() -> None:
    """The interpreter labels a comparison of scalars with their type, and so broadcasts it as floats."""
    plain = Builder.binary_op

    def binary(self: Any, *arguments: Any) -> Any:
        result = plain(self, *arguments)
        return interpreter.TensorHandle(result.data, tl.int1) if result.data.dtype == bool else result

    Builder.binary_op = binary


def _check_addresses(tensors: list[torch.Tensor]) -> None:
    """Makes loads and stores fail outside the memory of `tensors`, a list that the caller keeps current."""

    def checked(method: Callable[..., Any], mask_position: int) -> Callable[..., Any]:
        def access(self: Any, pointers: Any, *args: Any, **kwargs: Any) -> Any:
            allowed = ~np.broadcast_to(args[mask_position].data, pointers.data.shape).astype(bool)
            for tensor in tensors:
                allowed |= (pointers.data >= tensor.data_ptr()) & (pointers.data < tensor.data_ptr() + tensor.nbytes)
            if not allowed.all():
                raise IndexError("an access outside every buffer")
            return method(self, pointers, *args, **kwargs)

        return access

    Builder.create_masked_load = checked(Builder.create_masked_load, 0)
    Builder.create_masked_store = checked(Builder.create_masked_store, 1)


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a stray print must not reach the replies
    torch.set_num_threads(1)
    np.seterr(all="ignore")
    tensors: list[torch.Tensor] = []
    _round_like_hardware()
    _type_comparisons()
    _check_addresses(tensors)
    while True:
        try:
            source, programs, arguments = pickle.load(sys.stdin.buffer)
        except (EOFError, KeyboardInterrupt):
            return
        reply: object
        try:
            tensors[:] = [torch.from_numpy(data).view(dtype) for data, dtype, _ in arguments]
            module = load_module(source)
            module.libdevice = LIBDEVICE
            getattr(module, ENTRY)[(programs,)](*tensors)
            reply = [data for data, _, written in arguments if written]
        except Exception:
            reply = traceback.format_exc()
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    main()
