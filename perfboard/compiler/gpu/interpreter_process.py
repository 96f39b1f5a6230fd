"""Runs kernels for `interpreter.py`, in a process where Triton's interpreter is corrected and checks every access.

It is run as a script and imports neither torch nor perfboard, which would take longer than most kernels do. Each
private name that it patches must also be listed in `triton_internals.require_interpreter`.
"""

import importlib.util
import math
import os
import pickle
import sys
import tempfile
import traceback
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder, ReduceOps, TensorHandle

_ALIGNMENT = 64
_MATHS: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (np.floor, np.ceil, np.trunc, np.rint, np.fmod, np.exp, np.expm1)},
    **{f.__name__: f for f in (np.log, np.log1p, np.log2, np.log10, np.sin, np.cos, np.tanh)},
    "pow": np.power,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf, otypes=[float]),
}


def _libdevice_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a NumPy function so that it can replace one from libdevice, the GPU's maths library."""

    def call(*operands: Any) -> Any:
        arrays, dtype = [operand.handle.data for operand in operands], operands[0].dtype
        result = function(*(array.astype(float) for array in arrays)).astype(arrays[0].dtype)
        shape = np.broadcast_shapes(*(tuple(map(int, operand.shape)) for operand in operands))
        return tl.tensor(TensorHandle(result, dtype), tl.block_type(dtype, list(shape)) if shape else dtype)

    return call


LIBDEVICE = types.SimpleNamespace(**{name: _libdevice_function(function) for name, function in _MATHS.items()})


def _fix_bf16_casts() -> None:
    """Makes casts of bf16 round to nearest even. The interpreter's casts truncate, and flush subnormals to zero."""
    original = InterpreterBuilder.cast_impl

    def cast(self: Any, source: Any, to: Any) -> Any:
        if (source.dtype.scalar, to.scalar) == (tl.float32, tl.bfloat16):
            bits = source.data.view(np.uint32)
            rounded = np.where(np.isnan(source.data), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
            return TensorHandle(rounded.astype(np.uint16), to.scalar)
        if (source.dtype.scalar, to.scalar) == (tl.bfloat16, tl.float32):
            return TensorHandle((source.data.astype(np.uint32) << 16).view(np.float32), to.scalar)
        return original(self, source, to)

    InterpreterBuilder.cast_impl = cast


def _fix_comparison_types() -> None:
    """Makes comparisons boolean.

    The interpreter gives a comparison of two scalars the type of its operands, and would then broadcast it as floats.
    """
    original = InterpreterBuilder.binary_op

    def binary(self: Any, *arguments: Any) -> Any:
        result = original(self, *arguments)
        return TensorHandle(result.data, tl.int1) if result.data.dtype == bool else result

    InterpreterBuilder.binary_op = binary


def _fix_bf16_dot() -> None:
    """Makes `dot` widen its operands to f32. The interpreter takes the bits of bf16 numbers for integers."""
    original = InterpreterBuilder.create_dot

    def dot(self: Any, left: Any, right: Any, *rest: Any) -> Any:
        return original(self, self.cast_impl(left, tl.float32), self.cast_impl(right, tl.float32), *rest)

    InterpreterBuilder.create_dot = dot


def _reduce_in_halves() -> None:
    """Makes reductions combine half a block at a time, where the interpreter combines one element at a time."""

    def reduce(self: Any, operands: Any) -> Any:
        ((whole, dtype),) = ((operand.handle.data, operand.dtype) for operand in operands)
        data = whole.reshape(-1) if self.axis is None else whole
        while data.shape[self.axis or 0] > 1:
            halves = (self.to_tensor(half, dtype) for half in np.split(data, 2, self.axis or 0))
            data = self.combine_fn.fn(*halves).handle.data
        return self.to_tensor(data if self.keep_dims else data.squeeze(self.axis), dtype)

    ReduceOps.generic_reduce = reduce


def _scalar(value: int, dtype: Any) -> Any:
    return tl.tensor(TensorHandle(np.array([value], dtype.name), dtype), dtype)


def _typed_range(*bounds: Any) -> Iterator[Any]:
    """Yields a loop's counter as compiled code has it, in its widest bound's type and not as a Python number."""
    tensors = [bound for bound in bounds if isinstance(bound, tl.tensor)]
    dtype = tl.int64 if any(tensor.dtype == tl.int64 for tensor in tensors) else tl.int32
    numbers = (bound.handle.data.item() if isinstance(bound, tl.tensor) else bound for bound in bounds)
    return (_scalar(value, dtype) for value in range(*numbers))


def _poison_masked_lanes() -> None:
    """Fills the masked lanes of a load with NaN or 127.

    In compiled code they may hold anything, and the interpreter's zeros would pass through a sum unnoticed.
    """
    original = InterpreterBuilder.create_masked_load

    def load(self: Any, pointers: Any, mask: Any, other: Any, *rest: Any) -> Any:
        loaded = original(self, pointers, mask, other, *rest)
        if other is not None or mask.data.all():
            return loaded
        poison = 0x7FC0 if loaded.dtype == tl.bfloat16 else np.nan if loaded.dtype.is_floating() else 127
        return TensorHandle(np.where(mask.data, loaded.data, poison).astype(loaded.data.dtype), loaded.dtype)

    InterpreterBuilder.create_masked_load = load


def _groups(data: Any, axis: int, lanes: int) -> Any:
    """Returns an array with a row for each group of `lanes` neighbours along an axis."""
    return np.moveaxis(data, axis, -1).reshape(-1, lanes)


def _check_hints(pointers: Any, mask: Any, active: Any) -> None:
    """Raises ValueError if a hint about constancy, contiguity or divisibility is false.

    The interpreter ignores hints, while compiled code would read the wrong elements, or fault.
    """
    for axis, lanes in enumerate(mask.attr.get("tt.constancy", ())):
        if (groups := _groups(mask.data, axis, lanes)).any(1).sum() != groups.all(1).sum():
            raise ValueError("a mask changes within a group of lanes")
    itemsize = max(1, pointers.get_element_ty().primitive_bitwidth // 8)
    for axis, lanes in enumerate(pointers.attr.get("tt.contiguity", ())):
        if (np.diff(_groups(pointers.data, axis, lanes)[_groups(active, axis, lanes).all(1)]) != itemsize).any():
            raise ValueError("a group of lanes is not adjacent in memory")
    for axis, divisor in enumerate(pointers.attr.get("tt.divisibility", ())):
        lanes = pointers.attr.get("tt.contiguity", [1] * active.ndim)[axis]  # the hint is about the first of each group
        if (_groups(pointers.data, axis, lanes)[_groups(active, axis, lanes).any(1), 0] % divisor).any():
            raise ValueError(f"a group of lanes does not start at a multiple of {divisor} bytes")


def _check_addresses(spans: list[range]) -> None:
    """Makes loads and stores fail outside `spans`, a list that the caller keeps current."""

    def checked(method: Callable[..., Any], mask_position: int) -> Callable[..., Any]:
        def access(self: Any, pointers: Any, *args: Any, **kwargs: Any) -> Any:
            active = np.broadcast_to(args[mask_position].data, pointers.data.shape).astype(bool)
            _check_hints(pointers, args[mask_position], active)
            used = pointers.data[active]
            if used.size and not any(int(used.min()) in span and int(used.max()) in span for span in spans):
                raise IndexError("an access reaches outside its buffer")
            return method(self, pointers, *args, **kwargs)

        return access

    InterpreterBuilder.create_masked_load = checked(InterpreterBuilder.create_masked_load, 0)
    InterpreterBuilder.create_masked_store = checked(InterpreterBuilder.create_masked_store, 1)


def _launch(source: str, entry: str, programs: int, pointers: list[tuple[int, str]], sizes: list[int]) -> None:
    """Imports a kernel's source and runs it. Each pointer is an address with the name of its element type."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".py") as file:
        file.write(source)
        file.flush()
        spec: Any = importlib.util.spec_from_file_location("kernel", file.name)
        module: Any = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        module.libdevice, module.range = LIBDEVICE, _typed_range
        kinds = [(address, tl.pointer_type(getattr(tl, name))) for address, name in pointers]
        arguments = (tl.tensor(TensorHandle(np.array([address], np.uint64), kind), kind) for address, kind in kinds)
        getattr(module, entry)[(programs,)](*arguments, *(_scalar(size, tl.int64) for size in sizes))


def _copy_aligned_like(data: Any, address: int) -> Any:
    """Copies a tensor's bytes to memory that is aligned as the tensor was, so that hints about it can be checked."""
    room = np.empty(data.nbytes + _ALIGNMENT, np.uint8)
    copy = room[(address - room.ctypes.data) % _ALIGNMENT :][: data.nbytes]
    copy[:] = data
    return copy


def main() -> None:
    """Answers requests until the input ends. A reply is the list of written buffers, or a traceback as a string."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a stray print must not reach the replies
    sys.dont_write_bytecode = True
    np.seterr(all="ignore")
    spans: list[range] = []
    _fix_bf16_casts()
    _fix_comparison_types()
    _fix_bf16_dot()
    _reduce_in_halves()
    _poison_masked_lanes()
    _check_addresses(spans)
    while True:
        try:
            source, entry, programs, buffers, sizes = pickle.load(sys.stdin.buffer)
        except (EOFError, KeyboardInterrupt):
            return
        reply: object
        try:
            buffers = [(_copy_aligned_like(data, address), name, written) for data, address, name, written in buffers]
            spans[:] = [range(data.ctypes.data, data.ctypes.data + data.nbytes) for data, _, _ in buffers]
            _launch(source, entry, programs, [(data.ctypes.data, name) for data, name, _ in buffers], sizes)
            reply = [data for data, _, written in buffers if written]
        except Exception:
            reply = traceback.format_exc()
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    main()
