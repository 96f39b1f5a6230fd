"""Measures a compiled program's exact metrics. `results.programs.metrics` lists them, and the manual defines them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from perfboard.compiler.gpu.code import GpuCode
from perfboard.compiler.graph.pack_ops import Pack
from perfboard.compiler.index.sizes import typical_value
from perfboard.compiler.kernel.code import Widths
from perfboard.compiler.pipeline.compilation import Compilation
from perfboard.compiler.pipeline.traffic import copy_metrics, dispatch_metrics
from perfboard.results.programs.description import Usage
from perfboard.results.programs.metrics import METRICS, ZEROS, Values, combine, for_tensor, mean


def measure(compilation: Compilation, copied_back: int = 0) -> Values:
    """Returns a program's metrics. Its last `copied_back` outputs are copied into inputs by torch after each call."""
    outputs, dispatches = compilation.plan.outputs, compilation.dispatches
    packs = sum(isinstance(node.op, Pack) and node.op.padding_value is not None for node in compilation.graph.nodes)
    parts = [ZEROS, {"temp_bytes": _temp_bytes(compilation), "padded_packs": packs}]
    parts += map(dispatch_metrics, dispatches)
    parts += (copy_metrics(typical_value(buffer.bytes)) for buffer in outputs[len(outputs) - copied_back :])
    parts += _vector_factors(compilation)
    usages = filter(None, (dispatch.code.usage() for dispatch in dispatches))
    parts.append(code_metrics([dispatch.widths for dispatch in dispatches], usages))
    return combine(parts)


def combine_regions(regions: Sequence[Values], between: Iterable[Values]) -> Values:
    """Returns the metrics of a graph from torch.compile: of its compiled regions, and of the work between them.

    With several regions, the factors of single tensors are left out, since a name means something only inside one.
    """
    if len(regions) > 1:
        regions = [{name: value for name, value in region.items() if name in METRICS} for region in regions]
    return combine([ZEROS, *regions, *between])


def code_metrics(widths: Sequence[Widths], usages: Iterable[Usage] = ()) -> Values:
    """Returns the metrics that are read from the code of some kernels. Every access weighs the same in a width."""
    parts: list[Mapping[str, float]] = [usage.figures for usage in usages]
    if loads := [size for kernel in widths for size in kernel.loads]:
        parts.append({"load_width": mean(loads)})
    if stores := [size for kernel in widths for size in kernel.stores]:
        parts.append({"store_width": mean(stores)})
    return combine(parts)


def factor_metrics(factor: int, tensors: Iterable[str]) -> Values:
    """Returns one access's share of the metrics: its factor, for the whole program and for each named tensor."""
    return dict.fromkeys(["vector_factor", *(for_tensor("vector_factor", name) for name in tensors)], factor)


def _vector_factors(compilation: Compilation) -> Iterator[Values]:
    named = {*compilation.plan.inputs, *compilation.plan.outputs}
    for access in compilation.accesses:
        if access.factor is not None and access.counts:
            yield factor_metrics(access.factor, [access.buffer.name] if access.buffer in named else [])


def _temp_bytes(compilation: Compilation) -> int:
    """Returns the bytes of the temporaries and of the largest GPU workspace, which lives for only one launch.

    A CPU kernel's scratch is left out, because it grows with the number of threads and so is not exact.
    """
    arena = compilation.arena
    codes = [dispatch.code for dispatch in compilation.dispatches]
    outside_arena = sum(typical_value(b.bytes) for b in compilation.plan.temporaries if b not in arena.offsets)
    workspace = max((typical_value(code.workspace_bytes) for code in codes if isinstance(code, GpuCode)), default=0)
    return typical_value(arena.bytes) + outside_arena + workspace
