"""Vector loads and stores. No byte before a tensor's first element or after its last is ever touched."""

from collections.abc import Mapping, Sequence

from llvmlite import ir

from perfboard.compiler.cpu.indices import Indices
from perfboard.compiler.cpu.values import I32, Vec, concatenate, declare, stored_type, transpose, type_suffix
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.guard import ALWAYS, NEVER, Guard
from perfboard.compiler.kernel.nest import Buffer
from perfboard.compiler.targets import CpuTarget

MAX_SHUFFLED_STRIDE = 4  # up to here, loading the gaps too beats loading lane by lane


class Memory:
    """Each method takes the variable that the lanes run along, and moves elements as `stored_type`."""

    def __init__(self, indices: Indices, pointers: Mapping[Buffer, ir.Value], target: CpuTarget) -> None:
        self.indices, self.builder, self.pointers, self.target = indices, indices.builder, pointers, target

    def load(self, buffer: Buffer, index: Expr, guard: Guard, lane: Var) -> Vec:
        element, stride = stored_type(buffer.type.dtype), index.stride(lane)
        if guard == NEVER:
            return Vec.full(self.builder, element, lane.extent, 0)
        if stride == 0:
            pointer = self._pointer(buffer, index)
            if guard != ALWAYS:  # if no lane wants the element, the tensor's first stands in for it
                pointer = self.builder.select(self.indices.mask(guard, lane).any(), pointer, self.pointers[buffer])
            return Vec.splat(self.builder, self.builder.load(pointer, typ=element, align=1), lane.extent)
        if stride is not None and stride < 0:
            backwards = {lane: -Expr.of(lane) + (lane.extent - 1)}
            loaded = self.load(buffer, index.substitute(backwards), guard.substitute(backwards), lane)
            return loaded.shuffle(reversed(range(lane.extent)))
        if stride is not None and stride <= MAX_SHUFFLED_STRIDE and guard == ALWAYS:
            return self._load_span(buffer, index - Expr.of(lane) * stride, stride, lane.extent)
        if stride == 1 and self._should_mask(buffer, guard, lane, is_store=False):
            zeros = Vec.full(self.builder, element, lane.extent, 0)
            pointer, mask = self._pointer(buffer, index - Expr.of(lane)), self.indices.mask(guard, lane)
            name = f"llvm.masked.load.{type_suffix(zeros.value.type)}.p0"
            return zeros.call(name, pointer, I32(1), mask.value, zeros.value)
        halves = (self.load(buffer, index.substitute(at), guard.substitute(at), half) for at, half, _ in _halves(lane))
        return concatenate(list(halves))

    def _load_span(self, buffer: Buffer, first: Expr, stride: int, lanes: int) -> Vec:
        """Covers the lanes with whole vectors, the last drawn back so that it ends on the last lane."""
        vector, last = ir.VectorType(stored_type(buffer.type.dtype), lanes), (lanes - 1) * (stride - 1)
        starts = sorted({*range(0, last, lanes), last})
        parts = [
            Vec(self.builder, self.builder.load(self._pointer(buffer, first + s), typ=vector, align=1)) for s in starts
        ]
        if stride == 1:
            return parts[0]
        moved = (len(starts) - 1) * lanes - last
        return concatenate(parts).shuffle(k if k < last else k + moved for k in range(0, lanes * stride, stride))

    def load_tile(self, buffer: Buffer, index: Expr, guard: Guard, row: Var, lane: Var) -> list[Vec]:
        """A vector for each row. Elements that are adjacent across rows are loaded so, and transposed in registers."""
        stride, side = index.stride(lane), 1 << (row.extent - 1).bit_length()
        scattered = stride is None or (abs(stride) > 1 and not (abs(stride) <= MAX_SHUFFLED_STRIDE and guard == ALWAYS))
        if not (scattered and index.stride(row) in (1, -1) and side <= lane.extent):
            return [self.load(buffer, index.substitute(at), guard.substitute(at), lane) for at in each(row)]
        columns = [self.load(buffer, index.substitute(at), guard.substitute(at), row) for at in each(lane)]
        if side != row.extent:
            columns = [column.shuffle(k % row.extent for k in range(side)) for column in columns]
        return transpose([concatenate(columns[k::side]) for k in range(side)])[: row.extent]

    def store(self, buffer: Buffer, index: Expr, guard: Guard, lane: Var, value: Vec) -> None:
        if guard == NEVER:
            return
        adjacent = lane.extent == 1 or index.stride(lane) == 1
        if adjacent and guard == ALWAYS:
            self.builder.store(value.value, self._pointer(buffer, index - Expr.of(lane)), align=1)
        elif adjacent and self._should_mask(buffer, guard, lane, is_store=True):
            pointer, mask = self._pointer(buffer, index - Expr.of(lane)), self.indices.mask(guard, lane)
            arguments = [value.value, pointer, I32(1), mask.value]
            name = f"llvm.masked.store.{type_suffix(value.value.type)}.p0"
            self.builder.call(declare(self.builder.module, name, ir.VoidType(), (a.type for a in arguments)), arguments)
        else:
            for at, half, lanes in _halves(lane):
                self.store(buffer, index.substitute(at), guard.substitute(at), half, value.shuffle(lanes))

    def store_tile(self, buffer: Buffer, index: Expr, guard: Guard, row: Var, lane: Var, rows: Sequence[Vec]) -> None:
        if row.extent > 1 and (index.stride(row), index.stride(lane)) == (1, row.extent):
            flat = Var("flat", row.extent * lane.extent)
            at = {row: Expr.of(flat) % row.extent, lane: Expr.of(flat) // row.extent}
            woven = concatenate(rows).shuffle(
                k % row.extent * lane.extent + k // row.extent for k in range(flat.extent)
            )
            self.store(buffer, index.substitute(at), guard.substitute(at), flat, woven)
        else:
            for at, value in zip(each(row), rows, strict=True):
                self.store(buffer, index.substitute(at), guard.substitute(at), lane, value)

    def _should_mask(self, buffer: Buffer, guard: Guard, lane: Var, is_store: bool) -> bool:
        """A mask that is known now can become narrower plain accesses, where the target's masked ones are slow."""
        size = buffer.type.dtype.size
        if size * lane.extent > self.target.masked_bytes:
            return False  # LLVM 22 would split it, and can turn a half whose mask is all false into a plain load
        fast = self.target.masks_all or (self.target.masks_word_loads and size >= 4 and not is_store)
        return not guard.vars <= {lane} or (fast and size * lane.extent >= 16)

    def _pointer(self, buffer: Buffer, index: Expr) -> ir.Value:
        element = stored_type(buffer.type.dtype)
        return self.builder.gep(self.pointers[buffer], [self.indices.scalar(index)], source_etype=element)


def each(var: Var) -> list[dict[Var, Expr]]:
    return [{var: Expr.of(k)} for k in range(var.extent)]


def _halves(lane: Var) -> list[tuple[dict[Var, Expr], Var, range]]:
    """For each half of the lanes: the substitution that leads to it, its own variable and its lanes."""
    middle = 1 << (lane.extent - 1).bit_length() - 1
    parts = [(Var(lane.name, len(lanes)), lanes) for lanes in (range(middle), range(middle, lane.extent))]
    return [({lane: Expr.of(half) + lanes.start}, half, lanes) for half, lanes in parts]
