"""Writes vector loads, stores and prefetches.

A tile is a few rows of one vector each: `lane` is the loop variable that numbers a vector's elements, and `row` the
unrolled one that numbers the rows. A guard is the condition that masks an access. A line is a cache line.

No byte before a tensor's first element or after its last is ever loaded or stored.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from llvmlite import ir

from perfboard.compiler.cpu.emit.indices import Indices
from perfboard.compiler.cpu.emit.vectors import I32, I64, Vec, concatenate, declare, stored_type, transpose, type_suffix
from perfboard.compiler.cpu.schedule.cache_hints import alignment
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.guard import ALWAYS, NEVER, Guard
from perfboard.compiler.index.sizes import next_power_of_two, static, typical_value
from perfboard.compiler.kernel.body import Buffer, Storage
from perfboard.compiler.kernel.nest import Prefetch
from perfboard.compiler.targets import CACHE_LINE_BYTES, CpuTarget

# A tile is loaded for transposing in pieces of this size. Shuffles across 16-byte boundaries are slow, and short loads
# straddle cache lines less often.
TRANSPOSED_BYTES = 16
MAX_SHUFFLED_STRIDE = 4  # up to this stride, whole vectors and a shuffle are faster than loading lane by lane
BY_LINES_FROM = 1 << 20  # bytes of a tensor from which `_load_lines` is used; a smaller one stays in the L2 cache

_PREFETCH_FLAGS = I32(0), I32(2), I32(1)  # for reading, into the second-level cache, as data


class Memory:
    """Writes the accesses of one tile.

    Each method takes the variable that the lanes run along, and moves elements as `stored_type`.
    """

    def __init__(self, indices: Indices, pointers: Mapping[Buffer, ir.Value], target: CpuTarget) -> None:
        self.indices, self.builder, self.pointers, self.target = indices, indices.builder, pointers, target

    def load(self, buffer: Buffer, index: Expr, guard: Guard, lane: Var) -> Vec:
        """Loads a vector in the cheapest way that its stride and guard allow: a broadcast, whole vectors and a shuffle,
        a masked load, or in halves.
        """
        element, stride = stored_type(buffer.type.dtype), index.stride(lane)
        if guard == NEVER:
            return Vec.full(self.builder, element, _count(lane), 0)
        if not (index.vars | guard.vars).isdisjoint(self.indices.varying):
            return self._gather(buffer, index, guard, lane)
        if stride == 0:
            pointer = self._pointer(buffer, index)
            if guard != ALWAYS:  # if no lane wants the element, the tensor's first stands in for it
                is_uniform = lane not in guard.vars
                wanted = self.indices.holds(guard.conditions) if is_uniform else self.indices.mask(guard, lane).any()
                pointer = self.builder.select(wanted, pointer, self.pointers[buffer])
            return Vec.splat(self.builder, self.builder.load(pointer, typ=element, align=1), _count(lane))
        if isinstance(stride, int) and stride < 0:
            backwards = {lane: -Expr.of(lane) + (_count(lane) - 1)}
            loaded = self.load(buffer, index.substitute(backwards), guard.substitute(backwards), lane)
            return loaded.shuffle(reversed(range(_count(lane))))
        if (
            stride == 1
            and guard == ALWAYS
            and (shift := self._offset_in_line(buffer, index - Expr.of(lane), _count(lane)))
        ):
            return self._load_lines(buffer, index - Expr.of(lane), shift, _count(lane))
        if isinstance(stride, int) and stride <= MAX_SHUFFLED_STRIDE and guard == ALWAYS:
            return self._load_span(buffer, index - Expr.of(lane) * stride, stride, _count(lane))
        if stride == 1 and self._should_mask(buffer, guard, lane, is_store=False):
            zeros = Vec.full(self.builder, element, _count(lane), 0)
            pointer, mask = self._pointer(buffer, index - Expr.of(lane)), self.indices.mask(guard, lane)
            name = f"llvm.masked.load.{type_suffix(zeros.value.type)}.p0"
            return zeros.call(name, pointer, I32(1), mask.value, zeros.value)
        # No single instruction fits, so each half of the lanes is loaded separately, down to single lanes.
        halves = (self.load(buffer, index.substitute(at), guard.substitute(at), half) for at, half, _ in _halves(lane))
        return concatenate(list(halves))

    def _gather(self, buffer: Buffer, index: Expr, guard: Guard, lane: Var) -> Vec:
        """Loads lane by lane, which most CPUs do no slower than their gather instructions."""
        builder, element = self.builder, stored_type(buffer.type.dtype)
        offsets = self.indices.vector(index, lane, I64)
        if guard != ALWAYS:
            offsets = offsets.like(0).unless(self.indices.mask(guard, lane), offsets)
        result = ir.Constant(ir.VectorType(element, offsets.lanes), None)
        for k in map(I32, range(offsets.lanes)):
            pointer = builder.gep(
                self.pointers[buffer], [builder.extract_element(offsets.value, k)], source_etype=element
            )
            result = builder.insert_element(result, builder.load(pointer, typ=element, align=1), k)
        return Vec(builder, result)

    def _load_span(self, buffer: Buffer, first: Expr, stride: int, lanes: int) -> Vec:
        """Loads strided lanes with whole vectors and a shuffle.

        The last vector may overlap the one before it, so that it ends on the last element that is wanted.
        """
        vector, last = ir.VectorType(stored_type(buffer.type.dtype), lanes), (lanes - 1) * (stride - 1)
        starts = sorted({*range(0, last, lanes), last})
        parts = [
            Vec(self.builder, self.builder.load(self._pointer(buffer, first + s), typ=vector, align=1)) for s in starts
        ]
        if stride == 1:
            return parts[0]
        moved = (len(starts) - 1) * lanes - last
        return concatenate(parts).shuffle(k if k < last else k + moved for k in range(0, lanes * stride, stride))

    def _offset_in_line(self, buffer: Buffer, first: Expr, lanes: int) -> int:
        """Returns how many elements into a cache line the lanes always start, if loading whole lines pays, and
        otherwise 0.

        Where a register is as long as a line, every such load would straddle two lines, which is slow unless both are
        in a near cache.
        """
        size = buffer.type.dtype.size
        per_line = CACHE_LINE_BYTES // size
        # Elements of fewer than 4 bytes shuffle slowly.
        if self.target.vector_bytes != CACHE_LINE_BYTES or size < 4 or lanes % per_line:
            return 0
        modulus, rest = (first + buffer.layout.offset).congruence
        is_far = not buffer.is_scratch and typical_value(buffer.bytes) >= BY_LINES_FROM
        return rest % per_line if is_far and modulus % per_line == 0 else 0

    def _load_lines(self, buffer: Buffer, first: Expr, shift: int, lanes: int) -> Vec:
        """Loads the cache lines that hold the lanes, and shifts them into place.

        A line that may leave the tensor is masked.
        """
        lane, lines = Var("in_line", CACHE_LINE_BYTES // buffer.type.dtype.size), []
        for start in range(-shift, lanes, _count(lane)):
            place = Expr.of(lane) + start
            index = first + place
            is_inside = index.lo >= 0 and index.hi < buffer.layout.span(buffer.type.shape)
            guard = ALWAYS if is_inside else Guard.of([place, -place + (lanes - 1)])
            lines.append(self.load(buffer, index, guard, lane))
        return concatenate([low.shuffle(range(shift, shift + low.lanes), high) for low, high in pairwise(lines)])

    def load_tile(self, buffer: Buffer, index: Expr, guard: Guard, row: Var, lane: Var) -> list[Vec]:
        """Loads a vector for each row.

        Elements that are adjacent across rows are loaded that way, and transposed in registers.
        """
        stride, side = index.stride(lane), next_power_of_two(row.extent)
        max_cheap_stride = MAX_SHUFFLED_STRIDE if guard == ALWAYS else 1
        scattered = stride is None or not abs(stride) <= max_cheap_stride
        if not (scattered and index.stride(row) in (1, -1) and side <= _count(lane)):
            return [self.load(buffer, index.substitute(at), guard.substitute(at), lane) for at in _iterations(row)]
        if side == _count(row) and side * buffer.type.dtype.size > TRANSPOSED_BYTES:
            parts = ((index.substitute(at), guard.substitute(at), half) for at, half, _ in _halves(row))
            return [vector for part in parts for vector in self.load_tile(buffer, *part, lane)]
        columns = [self.load(buffer, index.substitute(at), guard.substitute(at), row) for at in _iterations(lane)]
        if side != _count(row):
            columns = [column.shuffle(k % _count(row) for k in range(side)) for column in columns]
        return transpose([concatenate(columns[k::side]) for k in range(side)])[: _count(row)]

    def store(self, buffer: Buffer, index: Expr, guard: Guard, lane: Var, value: Vec) -> None:
        """Stores a vector whole, with a mask, or else in halves."""
        if guard == NEVER:
            return
        if _count(lane) > 1 and lane not in index.vars | guard.vars:  # the lanes were reduced, and all hold the result
            self.store(buffer, index, guard, Var(lane.name, 1), value.shuffle([0]))
            return
        adjacent = _count(lane) == 1 or index.stride(lane) == 1
        if adjacent and guard == ALWAYS:
            stored = value.value if value.lanes > 1 else self.builder.extract_element(value.value, I32(0))
            first = index - Expr.of(lane)
            written = self.builder.store(stored, self._pointer(buffer, first), align=1)
            aligned = alignment(first, buffer.type.dtype) if buffer.storage is Storage.STREAMED else 1
            if min(aligned, value.lanes * buffer.type.dtype.size) >= 16:
                written.align = aligned
                written.set_metadata("nontemporal", self.builder.module.add_metadata([I32(1)]))
        elif adjacent and self._should_mask(buffer, guard, lane, is_store=True):
            pointer, mask = self._pointer(buffer, index - Expr.of(lane)), self.indices.mask(guard, lane)
            self._call(
                f"llvm.masked.store.{type_suffix(value.value.type)}.p0", value.value, pointer, I32(1), mask.value
            )
        else:
            for at, half, lanes in _halves(lane):
                self.store(buffer, index.substitute(at), guard.substitute(at), half, value.shuffle(lanes))

    def store_tile(self, buffer: Buffer, index: Expr, guard: Guard, row: Var, lane: Var, rows: Sequence[Vec]) -> None:
        """Stores a vector for each row."""
        if _count(row) > 1 and (index.stride(row), index.stride(lane)) == (1, _count(row)):
            flat = Var("flat", _count(row) * _count(lane))
            at = {row: Expr.of(flat) % _count(row), lane: Expr.of(flat) // _count(row)}
            # The rows are interleaved in memory, so they are shuffled into one vector.
            woven = concatenate(rows).shuffle(
                k % _count(row) * _count(lane) + k // _count(row) for k in range(_count(flat))
            )
            self.store(buffer, index.substitute(at), guard.substitute(at), flat, woven)
        else:
            for at, value in zip(_iterations(row), rows, strict=True):
                self.store(buffer, index.substitute(at), guard.substitute(at), lane, value)

    def prefetch(self, prefetch: Prefetch, row: Var, lane: Var) -> None:
        """Writes one prefetch instruction for each cache line of a tile."""
        adjacent, apart = (lane, row) if prefetch.index.stride(lane) == 1 else (row, lane)
        line_starts = _iterations(adjacent)[:: CACHE_LINE_BYTES // prefetch.buffer.type.dtype.size]
        indices = [prefetch.index.substitute(other | start) for other in _iterations(apart) for start in line_starts]
        for index in dict.fromkeys(indices):
            self._call("llvm.prefetch.p0", self._pointer(prefetch.buffer, index), *_PREFETCH_FLAGS)

    def _call(self, intrinsic: str, *arguments: ir.Value) -> None:
        function = declare(self.builder.module, intrinsic, ir.VoidType(), (argument.type for argument in arguments))
        self.builder.call(function, arguments)

    def _should_mask(self, buffer: Buffer, guard: Guard, lane: Var, is_store: bool) -> bool:
        """Tells whether to use a masked instruction.

        Where those are slow, a mask that is known at compile time becomes narrower plain accesses instead.
        """
        size = buffer.type.dtype.size
        if size * _count(lane) > self.target.masked_bytes:
            return False  # LLVM 22 would split it, and can turn a half whose mask is all false into a plain load
        fast = self.target.masks_all or (self.target.masks_word_loads and size >= 4 and not is_store)
        return not guard.depends_only_on(lane) or (fast and size * _count(lane) >= 16)

    def _pointer(self, buffer: Buffer, index: Expr) -> ir.Value:
        element = stored_type(buffer.type.dtype)
        return self.builder.gep(self.pointers[buffer], [self.indices.scalar(index)], source_etype=element)


def _iterations(var: Var) -> list[dict[Var, Expr]]:
    """Returns a substitution for each value of the variable."""
    return [{var: Expr.of(k)} for k in range(_count(var))]


def _halves(lane: Var) -> list[tuple[dict[Var, Expr], Var, range]]:
    """Returns, for each half of the lanes, the substitution that selects it, its variable, and its lanes' numbers."""
    middle = next_power_of_two(_count(lane)) // 2
    parts = [(Var(lane.name, len(lanes)), lanes) for lanes in (range(middle), range(middle, _count(lane)))]
    return [({lane: Expr.of(half) + lanes.start}, half, lanes) for half, lanes in parts]


def _count(var: Var) -> int:
    return static(var.extent)
