"""Counts the bytes that a dispatch moves, whether it is a generated kernel or an operator that torch runs."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass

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


@dataclass(frozen=True)
class Work:
    """The metrics that add up over the parts of a call. Each field is the metric of its name."""

    dispatches: int = 0
    library_calls: int = 0
    fallback_ops: int = 0
    bytes_moved: int = 0
    narrow_bytes: int = 0
    temp_bytes: int = 0

    def __add__(self, other: Work) -> Work:
        return Work(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @staticmethod
    def in_eager(moved: int, kind: str) -> Work:
        """One operator that torch runs, which is a "library" call, a "fallback" or a "copy".

        torch's code is not read, so only a library call is trusted to use full vectors. Otherwise a program could
        lose its narrow traffic by failing to compile.
        """
        return Work(1, int(kind == "library"), int(kind == "fallback"), moved, 0 if kind == "library" else moved)


def distinct_elements(shape: Iterable[int], strides: Iterable[object]) -> int:
    """Counts the elements of a tensor, without the repeats that a stride of 0 makes."""
    return math.prod(min(size, 1) if stride == 0 else size for size, stride in zip(shape, strides, strict=True))


def extra_copy(size: int) -> Work:
    """A copy by torch, for which a temporary tensor of this many bytes is needed."""
    return Work.in_eager(2 * size, "copy") + Work(temp_bytes=size)


def work_of(dispatch: Dispatch) -> Work:
    """Leaves out the temporaries of the plan, which several dispatches share."""
    return _of_handover(dispatch.kernel) if isinstance(dispatch.kernel, ExternCall) else _of_kernel(dispatch)


def _of_handover(handover: ExternCall) -> Work:
    dropped = _dropped_bytes(handover)
    moved = sum(_view_bytes(view, view.strides) for view in set(handover.operands))
    moved += sum(typical_value(buffer.bytes) for buffer in handover.written) + dropped
    work = Work.in_eager(moved, "library" if handover.is_library else "fallback") + Work(temp_bytes=dropped)
    # An operand is copied first if it does not have the strides that eager would have given it.
    wanted = handover.op.strides if isinstance(handover.op, TorchCall) else ()
    for view, strides in zip(handover.operands, wanted, strict=False):
        differs = any(size != 1 and a != b for size, a, b in zip(view.shape, view.strides, strides, strict=True))
        if differs and (size := _view_bytes(view, strides)):
            work += extra_copy(size)
    return work


def _view_bytes(view: View, strides: Sequence[Size]) -> int:
    return distinct_elements(map(typical_value, view.shape), strides) * view.buffer.type.dtype.size


def _dropped_bytes(handover: ExternCall) -> int:
    """Counts the results that torch writes and the program does not use, such as the indices of a sort."""
    op, used = handover.op, {position for position, _ in handover.results}
    if not isinstance(op, TorchCall) or len(schema_of(op.target).returns) <= len(used):
        return 0
    handover = specialize(handover, {symbol: typical_value(symbol.size) for symbol in symbols_in(handover)})
    # An operator may have a result whose size depends on values, or may refuse the typical value of a symbol.
    with contextlib.suppress(RuntimeError, ValueError, IndexError), FakeTensorMode():
        kinds = [(tuple(map(typical_value, view.shape)), view.buffer.type.dtype.value) for view in handover.operands]
        results = handover.op.evaluate(*(torch.empty(shape, dtype=dtype, device="cpu") for shape, dtype in kinds))
        return sum(x.nbytes for at, x in enumerate(results) if at not in used and isinstance(x, torch.Tensor))
    return 0


def _of_kernel(dispatch: Dispatch) -> Work:
    """Within one part of a kernel, an element that is read several times counts once, and scratch not at all."""
    assert not isinstance(dispatch.kernel, ExternCall)
    work, analysed = Work(dispatches=1), enumerate(zip(dispatch.nests, dispatch.accesses, strict=True))
    for part in dispatch.kernel.parts:
        touched, narrowly = Counter[Buffer](), Counter[Buffer]()
        for number, (nest, accesses) in itertools.islice(analysed, len(part.nests)):
            for position, access in enumerate(accesses):
                if access.buffer.is_scratch:
                    continue
                reached = min(typical_value(access.guard.points(access.index.vars)), typical_value(nest.points))
                touched[access.buffer] += reached
                if _is_narrow(access, nest, dispatch, (number, position)):
                    narrowly[access.buffer] += reached
        work += Work(bytes_moved=_bytes(touched), narrow_bytes=_bytes(narrowly))
    return work


def _bytes(elements: Counter[Buffer]) -> int:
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
