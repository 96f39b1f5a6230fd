"""The prefetch: how a nest asks for one, and its instruction."""

from llvmlite import ir

from perfboard.compiler.cpu.emit.indices import Indices
from perfboard.compiler.cpu.emit.vectors import I32, declare, stored_type
from perfboard.compiler.graph.types import DType
from perfboard.compiler.kernel.body import Buffer, Load, Storage

LINE_BYTES = 64
_READ, _SECOND_LEVEL, _DATA = I32(0), I32(2), I32(1)

# A load that is stored here is only asked for. A prefetch cannot fault, so its address may be any.
CACHE = Buffer.over("prefetch", DType.u8, [], Storage.TILE)[0]


def write_prefetch(load: Load, start: ir.Value, indices: Indices) -> None:
    builder = indices.builder
    pointer = builder.gep(start, [indices.scalar(load.index)], source_etype=stored_type(load.dtype))
    arguments = [pointer, _READ, _SECOND_LEVEL, _DATA]
    builder.call(declare(builder.module, "llvm.prefetch.p0", ir.VoidType(), (a.type for a in arguments)), arguments)
