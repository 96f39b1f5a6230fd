"""Counts the bytes that a dispatch moves, whether it is a generated kernel or an operator that torch runs.

Traffic is *narrow* if it moves less than a whole vector of adjacent elements at a time.
"""

import contextlib
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence

import torch

from perfboard.compiler.graph.call_ops import TorchCall
from perfboard.compiler.graph.symbols import specialize, symbols_in
from perfboard.compiler.index.sizes import Size, typical_value
from perfboard.compiler.kernel.body import Buffer
from perfboard.compiler.kernel.nest import Nest
from perfboard.compiler.kernel.plan import ExternCall, View
from perfboard.compiler.kernel.vector_analysis import Access, factor_along
from perfboard.compiler.pipeline.compilation import Dispatch
from perfboard.compiler.targets import GpuTarget
from perfboard.compiler.torch_internals import FakeTensorMode, schema_of
from perfboard.results.programs.metrics import Values, combine


def eager_metrics(moved: int, kind: str) -> Values:
    """Returns the metrics of one torch operator that moves `moved` bytes. `kind` is "library", "fallback" or "copy".

    torch's code is not read, so only a library call is trusted to use full vectors. Otherwise a program's
    `narrow_bytes` would improve when an operator stopped compiling.
    """
    return {
        "dispatches": 1,
        "library_calls": int(kind == "library"),
        "fallback_ops": int(kind == "fallback"),
        "bytes_moved": moved,
        "narrow_bytes": 0 if kind == "library" else moved,
    }


def distinct_elements(shape: Iterable[int], strides: Iterable[object]) -> int:
    """Counts the elements of a tensor, without the repeats that a stride of 0 makes."""
    return math.prod(min(size, 1) if stride == 0 else size for size, stride in zip(shape, strides, strict=True))


def copy_metrics(size: int) -> Values:
    """Returns the metrics of a copy by torch, which needs a temporary tensor of `size` bytes."""
    return eager_metrics(2 * size, "copy") | {"temp_bytes": size}


def dispatch_metrics(dispatch: Dispatch) -> Values:
    """Returns the launches and the traffic of a dispatch, without the plan's temporaries, which dispatches share."""
    if isinstance(dispatch.kernel, ExternCall):
        return _extern_call_metrics(dispatch.kernel)
    return _kernel_metrics(dispatch)


def _extern_call_metrics(call: ExternCall) -> Values:
    """Returns the metrics of a call of torch, and of any copies that its operands need.

    torch is assumed to read each operand once and to write each result once.
    """
    unused = _unused_result_bytes(call)
    moved = sum(_view_bytes(view, view.strides) for view in set(call.operands))
    moved += sum(typical_value(buffer.bytes) for buffer in call.written) + unused
    parts = [eager_metrics(moved, "library" if call.is_library else "fallback") | {"temp_bytes": unused}]
    # An operand is copied first if it does not have the strides that eager would have given it.
    wanted = call.op.strides if isinstance(call.op, TorchCall) else ()
    for view, strides in zip(call.operands, wanted, strict=False):
        differs = any(size != 1 and a != b for size, a, b in zip(view.shape, view.strides, strides, strict=True))
        if differs and (size := _view_bytes(view, strides)):
            parts.append(copy_metrics(size))
    return combine(parts)


def _view_bytes(view: View, strides: Sequence[Size]) -> int:
    return distinct_elements(map(typical_value, view.shape), strides) * view.buffer.type.dtype.size


def _unused_result_bytes(call: ExternCall) -> int:
    """Counts the results that torch writes and the program does not use, such as the indices of a sort."""
    op, used = call.op, {position for position, _ in call.results}
    if not isinstance(op, TorchCall) or len(schema_of(op.target).returns) <= len(used):
        return 0
    call = specialize(call, {symbol: typical_value(symbol.size) for symbol in symbols_in(call)})
    # An operator may have a result whose size depends on values, or may refuse the typical value of a symbol.
    with contextlib.suppress(RuntimeError, ValueError, IndexError), FakeTensorMode():
        kinds = [(tuple(map(typical_value, view.shape)), view.buffer.type.dtype.value) for view in call.operands]
        results = call.op.evaluate(*(torch.empty(shape, dtype=dtype, device="cpu") for shape, dtype in kinds))
        return sum(x.nbytes for at, x in enumerate(results) if at not in used and isinstance(x, torch.Tensor))
    return 0


def _kernel_metrics(dispatch: Dispatch) -> Values:
    """Counts a kernel's traffic. Within one part, an element that is read repeatedly counts once, and scratch never."""
    assert not isinstance(dispatch.kernel, ExternCall)
    moved = narrow = 0
    analysed = enumerate(zip(dispatch.nests, dispatch.accesses, strict=True))
    for part in dispatch.kernel.parts:
        touched, touched_narrowly = Counter[Buffer](), Counter[Buffer]()
        for number, (nest, accesses) in itertools.islice(analysed, len(part.nests)):
            for position, access in enumerate(accesses):
                if access.buffer.is_scratch:
                    continue
                reached = min(typical_value(access.guard.points(access.index.vars)), typical_value(nest.points))
                touched[access.buffer] += reached
                if _is_narrow(access, nest, dispatch, (number, position)):
                    touched_narrowly[access.buffer] += reached
        moved += _total_bytes(touched)
        narrow += _total_bytes(touched_narrowly)
    return {"dispatches": 1, "bytes_moved": moved, "narrow_bytes": narrow}


def _total_bytes(elements: Counter[Buffer]) -> int:
    """Returns the bytes for a count of elements in each buffer. A count is capped at its buffer's size."""
    return sum(
        min(count, typical_value(buffer.type.numel)) * buffer.type.dtype.size for buffer, count in elements.items()
    )


def _is_narrow(access: Access, nest: Nest, dispatch: Dispatch, site: tuple[int, int]) -> bool:
    """Tells whether an access moves less than a whole vector of adjacent elements at a time."""
    full, index, buffer = dispatch.target.vector_bytes, access.index, access.buffer
    if not index.vars:
        return False  # a single element has no wider form
    if access.axis in index.vars:
        factors = [access.factor] if access.adjacent else []
    elif not access.counts:
        return True  # a gather, in which each element has an index of its own
    else:
        # It is the same in every lane, as one operand of a matmul is, and can have its vectors along another loop.
        runs = (factor_along(var, buffer, index, access.guard, full) for var in nest.vars if var in index.vars)
        factors = [factor for factor, adjacent, _ in runs if adjacent]
    if full // buffer.type.dtype.size not in factors:
        return True
    # Triton may make less of an access than the analysis allows.
    is_in_blocks = access.axis in index.vars or not index.vars.isdisjoint(nest.reduced)
    return isinstance(dispatch.target, GpuTarget) and is_in_blocks and dispatch.widths.by_access.get(site, full) < full
