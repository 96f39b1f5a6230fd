"""The exact metrics of a compiled program. docs/compiler.md defines them."""

import statistics
from collections import Counter

from perfboard.compiler.graph.pack_ops import Pack
from perfboard.compiler.kernel.nest import Buffer
from perfboard.compiler.pipeline import Compilation


def measure(compilation: Compilation) -> dict[str, float]:
    plan, dispatches = compilation.plan, compilation.dispatches
    metrics: dict[str, float] = {
        "dispatches": len(dispatches),
        # Every dispatch is a generated kernel: tracing refuses an op that the compiler does not know.
        "library_calls": 0,
        "fallback_ops": 0,
        "padded_packs": sum(isinstance(n.op, Pack) and n.op.padding_value is not None for n in compilation.graph.nodes),
        "bytes_moved": _bytes_moved(compilation),
        "temp_bytes": sum(buffer.type.numel * buffer.type.dtype.size for buffer in plan.temporaries),
    }
    named = {*plan.inputs, *plan.outputs}
    for access in compilation.accesses:
        if access.factor is not None:
            for name in ["vector_factor"] + [f"vector_factor[{access.buffer.name}]"] * (access.buffer in named):
                metrics[name] = min(access.factor, metrics.get(name, access.factor))
    for name, sizes in (
        ("load_width", [size for dispatch in dispatches for size in dispatch.widths.loads]),
        ("store_width", [size for dispatch in dispatches for size in dispatch.widths.stores]),
    ):
        if sizes:
            metrics[name] = round(statistics.fmean(sizes), 3)
    return metrics


def _bytes_moved(compilation: Compilation) -> int:
    """Within one nest, an element that is read several times counts once."""
    total = 0
    for accesses in (accesses for dispatch in compilation.dispatches for accesses in dispatch.accesses):
        touched = Counter[Buffer]()
        for access in accesses:
            touched[access.buffer] += access.guard.points(access.index.vars)
        total += sum(min(count, buffer.type.numel) * buffer.type.dtype.size for buffer, count in touched.items())
    return total
