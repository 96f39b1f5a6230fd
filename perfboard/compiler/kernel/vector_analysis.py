"""Finds how many lanes of each load and store one instruction can serve, and what stops more.

An access is a load or a store. A lane is one element of a SIMD vector, and so one iteration of the vectorized loop. A
guard is the condition that masks an access.

The number of lanes that one instruction serves is the access's vector factor. To test a factor f, the analysis writes
the lanes' loop as `f * group + lane`, and lets the index arithmetic simplify the access. The factor holds if the guard
no longer depends on the lane, and the address is either the same for all lanes, or `lane` plus a multiple of f. The
last test uses the address's (modulus, remainder) pair, as Halide's alignment analysis does. Factors are tried by
doubling.

For the load `x[i0 + 2]` in a loop `i0 < 32`:

    f = 2:  x[group * 2 + lane + 2]    each group starts at a multiple of 2
    f = 4:  x[group * 4 + lane + 2]    "offset 2 is not a multiple of 4"

So its factor is 2. The metrics and `explain` report the factors, and the GPU back end passes them to Triton as hints.
"""

from dataclasses import dataclass

from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.guard import ALWAYS, Guard
from perfboard.compiler.index.sizes import Size
from perfboard.compiler.kernel.body import Buffer, Load, Lookup, vars_used
from perfboard.compiler.kernel.nest import Nest, Store


@dataclass(frozen=True)
class Access:
    """Holds what the analysis found about one load or store."""

    buffer: Buffer
    is_store: bool
    index: Expr
    guard: Guard  # its own guard, and the conditions of the nest's domain that involve its index
    axis: Var | None  # the loop that its lanes run along; None for a gather, or one element in every lane
    factor: int | None  # its vector factor, or None if it has no `axis`
    reason: str  # why the factor is not larger, in the words that `explain` prints
    adjacent: bool  # whether a group of lanes holds adjacent elements, and not one element repeated
    counts: bool  # whether it counts towards the program's `vector_factor`; gathers and scratch do not

    def __str__(self) -> str:
        return f"{'store' if self.is_store else 'load'} {self.buffer.name}[{self.index}]"


def analyse(nest: Nest, vector_bytes: int) -> list[Access]:
    """Analyses each of `nest.accesses`, for vectors of at most `vector_bytes`."""
    # For each looked-up variable, the loops on which its value depends.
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
    """Returns the buffer of each load, and of each store, with the loop that its lanes run along."""
    loads = [(load.buffer, _lane_axis(nest, load.index, load.guard)) for load in nest.loads]
    return loads, [(store.buffer, _lane_axis(nest, store.index, ALWAYS)) for store in nest.stores]


def uniform_lanes(guard: Guard, axis: Var, most: int) -> int:
    """Returns the size of the largest groups along `axis`, up to `most`, whose lanes all agree on the guard."""
    size = 1
    while size < most and axis.extent % (2 * size) == 0 and not _varies_within_group(guard, axis, 2 * size):
        size *= 2
    return size


def factor_along(axis: Var, buffer: Buffer, index: Expr, guard: Guard, vector_bytes: int) -> tuple[int, bool, str]:
    """Returns an access's factor along one loop, whether its lanes are adjacent elements, and what stops a larger
    factor.
    """
    factor, offset = 1, buffer.layout.offset
    reason = f"the full {vector_bytes} bytes"
    while 2 * factor * buffer.type.dtype.size <= vector_bytes:
        if obstacle := _find_obstacle(index + offset, guard, axis, 2 * factor, offset):
            reason = obstacle
            break
        factor *= 2
    values, lane = _split_into_groups(axis, factor)
    return factor, lane in index.substitute(values).vars, reason


def _lane_axis(nest: Nest, index: Expr, guard: Guard) -> Var | None:
    """Returns the innermost loop, unless the access is strided along it and adjacent along another.

    Returns None if it does not move along the innermost.
    """
    if not nest.loops or nest.vars[-1] not in index.vars | guard.vars:
        return None
    innermost = nest.vars[-1]
    if abs(index.usual_stride(innermost)) <= 1:
        return innermost
    return next((var for var in reversed(nest.vars) if index.usual_stride(var) == 1), innermost)


def _split_into_groups(axis: Var, size: int) -> tuple[dict[Var, Expr], Var]:
    """Returns the substitution that writes `axis` as `size * group + lane`, and the variable `lane`."""
    lane = Var("lane", size)
    return {axis: Expr.of(Var(axis.name, axis.extent // size)) * size + Expr.of(lane)}, lane


def _varies_within_group(guard: Guard, axis: Var, size: int) -> bool:
    """Tells whether the guard may hold for only some of the lanes in a group of `size`."""
    values, lane = _split_into_groups(axis, size)
    return lane in guard.substitute(values).vars


def _find_obstacle(address: Expr, guard: Guard, axis: Var, size: int, base: int) -> str | None:
    """Returns why groups of `size` lanes do not work, or None if they do.

    `base` is the tensor's own offset, which `address` includes.
    """
    if axis.extent % size:
        return f"extent {axis.extent} is not {_proof_qualifier(axis.extent)}a multiple of {size}"
    if _varies_within_group(guard, axis, size):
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
