"""Defines where a Triton program keeps scratch, the temporary buffers inside a kernel.

Scratch is either held in Triton variables, or in the program's share of a workspace: global memory that each launch
allocates.
"""

from dataclasses import dataclass, field

from perfboard.compiler.gpu.emit import functions
from perfboard.compiler.gpu.emit.frames import Frame
from perfboard.compiler.gpu.emit.memory import call
from perfboard.compiler.gpu.emit.script import Script, TritonValue
from perfboard.compiler.graph.types import DType
from perfboard.compiler.index.expr import Expr
from perfboard.compiler.index.guard import Guard
from perfboard.compiler.index.sizes import Size, parenthesize, static
from perfboard.compiler.kernel.body import Buffer


class HeldScratch:
    """Keeps scratch as the Triton value that was stored.

    It must be stored once, outside any loop, and loaded by the same lanes.
    """

    _value: TritonValue

    def load(self, frame: Frame, index: Expr, guard: Guard) -> TritonValue:
        return self._value

    def store(self, frame: Frame, index: Expr, guard: Guard, value: TritonValue) -> None:
        self._value = value


@dataclass
class RegisterScratch:
    """Keeps scratch in Triton variables, each of which holds one block of `elements` consecutive elements.

    Which variable an access uses must be known at compile time, so it may depend only on unrolled loops.
    """

    elements: int
    variables: list[TritonValue] = field(default_factory=list)

    @staticmethod
    def declare(script: Script, buffer: Buffer, elements: int, shape: list[int]) -> "RegisterScratch":
        dtype, span = buffer.type.dtype, frozenset(slot for slot, size in enumerate(shape) if size > 1)
        zeros = functions.literal(dtype.convert(0), dtype, shape if span else [])
        count = static(buffer.type.numel) // elements
        return RegisterScratch(elements, [script.variable("tile#", zeros, span) for _ in range(count)])

    def load(self, frame: Frame, index: Expr, guard: Guard) -> TritonValue:
        variable = self._variable(frame, index)
        return frame.script.variable("v#", variable.text, variable.span)  # a copy, since a store may reassign it

    def store(self, frame: Frame, index: Expr, guard: Guard, value: TritonValue) -> None:
        variable, mask = self._variable(frame, index), frame.mask(guard)
        stored = f"tl.where({mask}, {value}, {variable})" if mask else frame.spread(value, variable.span)
        frame.script.line(f"{variable} = {stored}")

    def _variable(self, frame: Frame, index: Expr) -> TritonValue:
        return self.variables[static(index.substitute(frame.known).const) // self.elements]


@dataclass
class WorkspaceScratch:
    """Keeps scratch in global memory.

    Any thread of the program may have used an element last, and may use it next, so each store lies between barriers.
    """

    base: TritonValue

    @staticmethod
    def declare(script: Script, dtype: DType, elements: Size, owner: TritonValue, owners: Size) -> "WorkspaceScratch":
        """Reserves `elements` for each of `owners` programs or rows, and returns the share of number `owner`."""
        pointer, room = script.workspace(dtype, elements * owners), script.signature.in_parameters(Expr.of(elements))
        return WorkspaceScratch(
            script.let("work#", f"{pointer} + {owner}.to(tl.int64) * {parenthesize(room.const)}", owner.span)
        )

    def load(self, frame: Frame, index: Expr, guard: Guard) -> TritonValue:
        named = frame.index(index)
        mask = frame.mask(guard, self.base.span | frame.span_of(named.vars))
        pointer = frame.pointer(self.base, named, mask.span if mask else frozenset())
        return frame.script.variable("v#", call("tl.load", pointer, mask), pointer.span)

    def store(self, frame: Frame, index: Expr, guard: Guard, value: TritonValue) -> None:
        pointer, mask = frame.pointer(self.base, frame.index(index), frame.span), frame.mask(guard, frame.span)
        for line in "tl.debug_barrier()", call("tl.store", pointer, value, mask), "tl.debug_barrier()":
            frame.script.line(line)
