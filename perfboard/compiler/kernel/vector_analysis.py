"""Vector analysis: how many lanes of each load and store can be served at once, and what stops more."""

from dataclasses import dataclass

from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.guard import ALWAYS, Guard
from perfboard.compiler.index.sizes import Size
from perfboard.compiler.kernel.body import Buffer, Load, Lookup, vars_used
from perfboard.compiler.kernel.nest import Nest, Store


@dataclass(frozen=True)
class Access:
    """`axis` is the loop that its lanes run along; it and `factor` are None if the access does not move along it."""

    buffer: Buffer
    is_store: bool
    index: Expr
    guard: Guard
    axis: Var | None
    factor: int | None
    reason: str
    adjacent: bool  # a group of lanes is adjacent elements, rather than one element repeated
    counts: bool  # towards the program's vector factor, which gathers and scratch do not

    def __str__(self) -> str:
        return f"{'store' if self.is_store else 'load'} {self.buffer.name}[{self.index}]"


def analyse(nest: Nest, vector_bytes: int) -> list[Access]:
    """One for each of `nest.accesses`."""
    depending = zip(nest.body, vars_used(nest.body), strict=True)
    lookups = {statement.var: used for statement, used in depending if isinstance(statement, Lookup)}
    accesses = []
    for site in nest.accesses:
        buffer, index, is_store = site.buffer, site.index, isinstance(site, Store)
        guard = (site.guard if isinstance(site, Load) else ALWAYS) & nest.domain.touching(index.vars)
        axis = _lane_axis(nest, index, guard)
        looked_up = [used for var, used in lookups.items() if var in index.vars | guard.vars]
        factor, adjacent = None, False
        if nest.loops and any((axis or nest.vars[-1]) in used for used in looked_up):
            axis, reason = None, "a gather: each lane has an index of its own"
        elif axis is None:
            reason = "the same element in every lane"
        else:
            factor, adjacent, reason = factor_along(axis, buffer, index, guard, vector_bytes)
            if axis != nest.vars[-1]:
                reason += f"; transposed, with lanes along {axis}"
        counts = not (looked_up or buffer.is_scratch)
        accesses.append(Access(buffer, is_store, index, guard, axis, factor, reason, adjacent, counts))
    return accesses


def lane_axes(nest: Nest) -> tuple[list[tuple[Buffer, Var | None]], list[tuple[Buffer, Var | None]]]:
    """For the loads and for the stores, the loop that each has its lanes along."""
    loads = [(load.buffer, _lane_axis(nest, load.index, load.guard)) for load in nest.loads]
    return loads, [(store.buffer, _lane_axis(nest, store.index, ALWAYS)) for store in nest.stores]


def uniform_lanes(guard: Guard, axis: Var, most: int) -> int:
    """The largest groups along `axis`, up to `most` lanes, that the guard never divides."""
    size = 1
    while size < most and axis.extent % (2 * size) == 0 and not _divides_group(guard, axis, 2 * size):
        size *= 2
    return size


def factor_along(axis: Var, buffer: Buffer, index: Expr, guard: Guard, vector_bytes: int) -> tuple[int, bool, str]:
    """An access's factor along one loop, whether its lanes are adjacent elements, and what stops a larger factor."""
    factor, reason, offset = 1, None, buffer.layout.offset
    while reason is None:
        if 2 * factor * buffer.type.dtype.size > vector_bytes:
            reason = f"the full {vector_bytes} bytes"
        elif (reason := _obstacle(index + offset, guard, axis, 2 * factor, offset)) is None:
            factor *= 2
    values, lane = _split_into_groups(axis, factor)
    return factor, lane in index.substitute(values).vars, reason


def _lane_axis(nest: Nest, index: Expr, guard: Guard) -> Var | None:
    if not nest.loops or nest.vars[-1] not in index.vars | guard.vars:
        return None
    innermost = nest.vars[-1]
    if abs(index.usual_stride(innermost)) <= 1:
        return innermost
    return next((var for var in reversed(nest.vars) if index.usual_stride(var) == 1), innermost)


def _split_into_groups(axis: Var, size: int) -> tuple[dict[Var, Expr], Var]:
    lane = Var("lane", size)
    return {axis: Expr.of(Var(axis.name, axis.extent // size)) * size + Expr.of(lane)}, lane


def _divides_group(guard: Guard, axis: Var, size: int) -> bool:
    values, lane = _split_into_groups(axis, size)
    return lane in guard.substitute(values).vars


def _obstacle(address: Expr, guard: Guard, axis: Var, size: int, base: int) -> str | None:
    """Why groups of `size` lanes do not work, or None if they do."""
    if axis.extent % size:
        return f"extent {axis.extent} is not {_proof_qualifier(axis.extent)}a multiple of {size}"
    if _divides_group(guard, axis, size):
        return f"an edge of the valid range ({guard}) falls inside a group of {size}"
    values, lane = _split_into_groups(axis, size)
    address = address.substitute(values)
    stride = address.stride(lane)
    if stride == 0:
        return None
    if stride is None:
        return f"a group of {size} can span two rows of a reshaped tensor"
    if stride != 1:
        return "the lanes run backwards" if stride == -1 else f"the lanes are {abs(stride)} elements apart"
    first = address - Expr.of(lane)
    modulus, remainder = first.congruence
    if uneven := next((abs(c) for _, c in first.terms if c % size), None):
        return f"stride {uneven} is not {_proof_qualifier(uneven)}a multiple of {size}"
    if modulus % size or remainder % size:
        origin = f", {base} of it from the tensor's own alignment," if base else ""
        return f"offset {first.const}{origin} is not {_proof_qualifier(first.const)}a multiple of {size}"
    return None


def _proof_qualifier(size: Size) -> str:
    return "" if isinstance(size, int) else "known to be "
