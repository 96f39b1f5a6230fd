"""Writes the statements and stores of a loop nest in Triton, for the block of elements that one program computes."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from perfboard.compiler.gpu.emit import functions
from perfboard.compiler.gpu.emit.frames import Frame
from perfboard.compiler.gpu.emit.memory import BlockAddress, call, load_realigned
from perfboard.compiler.gpu.emit.script import Site, Span, TritonValue
from perfboard.compiler.graph.reduce_ops import identity_element
from perfboard.compiler.graph.types import DType, Scalar
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.guard import ALWAYS, NEVER, Guard
from perfboard.compiler.kernel.body import (
    Apply,
    Buffer,
    Convert,
    Literal,
    Load,
    Lookup,
    MultiplyAdd,
    Operand,
    Position,
    Select,
    Storage,
    reachable,
    vars_used,
)
from perfboard.compiler.kernel.nest import Nest


class Scratch(Protocol):
    """Loads and stores one scratch buffer, wherever it is kept.

    The guards include the frame's domain where that applies.
    """

    def load(self, frame: Frame, index: Expr, guard: Guard) -> TritonValue: ...

    def store(self, frame: Frame, index: Expr, guard: Guard, value: TritonValue) -> None: ...


class StatementWriter:
    """Writes a nest's statements on demand, each once. Its prefetches are left out.

    `number` is the nest's place in its kernel, and `given` holds the values of its reductions. With `spreads`, a vector
    load covers the whole block: Triton would share a smaller one out among the threads, an element each.
    """

    def __init__(
        self,
        frame: Frame,
        nest: Nest,
        number: int,
        scratch: Mapping[Buffer, Scratch] | None = None,
        given: Mapping[int, TritonValue] | None = None,
        spreads: bool = True,
    ) -> None:
        self.frame, self._nest, self._number, self._spreads = frame, nest, number, spreads
        self._script, self._scratch, self._values = frame.script, scratch or {}, dict(given or {})
        loads = (at for at, statement in enumerate(nest.body) if isinstance(statement, Load))
        self._accesses = {at: access for access, at in enumerate(loads)}

    def values(self, roots: Sequence[int]) -> list[TritonValue]:
        """Writes the statements at these positions, with all that they need, and returns their values."""
        for at in reachable(self._nest.body, roots, self._values):
            if at not in self._values:
                self._values[at] = self._write_statement(at)
        return [self._values[root] for root in roots]

    def write_stores(self) -> None:
        stores, guard = self._nest.stores, self.frame.domain
        values = self.values([store.value for store in stores])
        for access, (store, value) in enumerate(zip(stores, values, strict=True), len(self._accesses)):
            if store.buffer.is_scratch:
                self._scratch[store.buffer].store(self.frame, store.index, guard, value)
                continue
            dtype = store.buffer.type.dtype
            address = BlockAddress.of(self.frame, store.buffer, store.index, guard, self.frame.span)
            stored = value.text if dtype is dtype.compute_type else f"{value.text}.to({functions.TYPES[dtype]})"
            address.store(TritonValue(stored, value.span), (self._number, access))

    def load_zero_filled(self, at: int, span: Span) -> TritonValue:
        """Writes the load at this position in its own type, with 0 wherever it is masked. It covers at least `span`."""
        load = self._nest.body[at]
        assert isinstance(load, Load)
        self.values(reachable(self._nest.body, [at])[:-1])
        address = BlockAddress.of(self.frame, load.buffer, load.index, load.guard & self.frame.domain, span)
        return address.load(self._site(at), other="0.0")

    def _write_statement(self, at: int) -> TritonValue:
        statement, frame, values = self._nest.body[at], self.frame, self._values
        match statement:
            case Load():
                return self._write_load(statement, self._site(at))
            case Literal(value, dtype):
                return self.literal(value, dtype)
            case Position(index):
                index = frame.index(index)
                if not index.terms and isinstance(index.const, int):
                    return self.literal(index.const, statement.dtype)
                text = f"({self._script.signature.text_of(index)}).to(tl.int64)"
                return self._script.let("v#", text, frame.span_of(index.vars))
            case Apply("div", (left, right)) if inverse := functions.exact_inverse(self._nest.body[right]):
                return self._let(f"{values[left]} * {self.literal(inverse, DType.f32)}", values[left])
            case Apply(function, args):
                texts, dtype = [values[arg].text for arg in args], self._nest.body[args[-1]].dtype
                text = functions.apply(function, texts, dtype, self._script.coarse)
                return self._let(text, *(values[arg] for arg in args))
            case MultiplyAdd(args):
                a, b, total = (values[arg] for arg in args)
                return self._let(functions.multiply_add(a.text, b.text, total.text, statement.dtype), a, b, total)
            case Convert((arg,), dtype):
                return self._let(functions.convert(values[arg].text, self._nest.body[arg].dtype, dtype), values[arg])
            case Select(guard, (inside, outside)):
                if frame.resolve(guard) == NEVER:
                    return values[outside]
                return self.where(frame.mask(guard), values[inside], values[outside])
            case Operand(_, (arg,)):
                return values[arg]
            case Lookup():
                return self._write_lookup(statement, values[statement.args[0]], vars_used(self._nest.body)[at])
        raise AssertionError(f"{statement} is a reduction, whose value must be given")

    def literal(self, value: Scalar, dtype: DType) -> TritonValue:
        return self._script.let("v#", functions.literal(value, dtype))

    def where(self, mask: TritonValue | None, inside: TritonValue, outside: TritonValue) -> TritonValue:
        return self._let(f"tl.where({mask}, {inside}, {outside})", mask, inside, outside) if mask else inside

    def identity_outside(
        self, mask: TritonValue | None, value: TritonValue, function: str, dtype: DType
    ) -> TritonValue:
        """Returns the value where the mask holds, and the function's identity element elsewhere."""
        return self.where(mask, value, self.literal(identity_element(function, dtype), dtype)) if mask else value

    def _let(self, text: str, *operands: TritonValue) -> TritonValue:
        return self._script.let("v#", text, frozenset[int]().union(*(operand.span for operand in operands)))

    def _site(self, at: int) -> Site:
        return self._number, self._accesses[at]

    def _write_load(self, load: Load, site: Site) -> TritonValue:
        guard = load.guard & (ALWAYS if load.buffer.storage is Storage.TILE else self.frame.domain)
        if self.frame.resolve(guard) == NEVER:
            return self.literal(load.dtype.convert(0), load.dtype)
        if load.buffer.is_scratch:
            return self._scratch[load.buffer].load(self.frame, load.index, guard)
        frame = self.frame
        widened = "" if load.dtype is load.dtype.compute_type else ".to(tl.float32)"
        if self._script.realigns and (value := load_realigned(frame, load.buffer, load.index, guard, site, widened)):
            return value
        address = BlockAddress.of(frame, load.buffer, load.index, guard, frozenset(), self._spreads)
        return address.load(site, then=widened)

    def _write_lookup(self, lookup: Lookup, index: TritonValue, loops: frozenset[Var]) -> TritonValue:
        """Writes the check of an index, and gives the frame the looked-up variable.

        Returns the index, or 0 where it is out of range.
        """
        frame, script = self.frame, self._script
        extent = script.signature.text_of(lookup.var.extent)
        bad = script.let("bad#", f"({index} < 0) | ({index} >= {extent})", index.span)
        if frame.resolve(guard := lookup.guard & frame.domain) != NEVER:
            mask = frame.mask(guard, index.span)
            failed = self._let(f"{bad} & {mask}", bad, mask) if mask else bad
            status = frame.pointer(
                TritonValue(script.signature.pointers[lookup.status]), Expr.of(lookup.slot), failed.span
            )
            script.once(call("tl.store", status, "1", failed))
        safe = self._let(f"tl.where({bad}, 0, {index})", index)
        narrowed = safe if script.wide else script.let("g#", f"{safe}.to(tl.int32)", safe.span)
        self.frame = frame.with_lookup(lookup.var, narrowed, loops)
        return safe
