"""Runs one graph from torch.compile, as compiled regions with eager operators between them.

A region is a part of the graph that this compiler supports, and is compiled as one program.
"""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import fx

from perfboard.compiler.errors import CompileError, StorageError
from perfboard.compiler.frontend.regions.eager_ops import EagerOp, allocated_by
from perfboard.compiler.frontend.regions.partition import Region, RegionPartitioner, does_work
from perfboard.compiler.frontend.regions.region_source import RegionSource
from perfboard.compiler.graph.call_ops import copy_with_strides
from perfboard.compiler.graph.types import ALIGNMENT
from perfboard.compiler.options import Options
from perfboard.compiler.pipeline.compilation import Compilation
from perfboard.compiler.program.derivatives import in_forward_mode, refuse_tangents
from perfboard.compiler.program.dynamo_reports import DynamoReports
from perfboard.compiler.program.guards import require_storage
from perfboard.compiler.program.skipped_frames import call_unwatched
from perfboard.compiler.program.variant_cache import VariantCache
from perfboard.compiler.runtime.dispatch_frames import DispatchFrames, register


class DynamoProgram(DynamoReports):
    """Runs a graph from torch.compile. The list that `recording` yields has one of these for each graph.

    `kind` is "inference", "forward" or "backward". Its reports describe the code for the first call.
    """

    def __init__(
        self, module: fx.GraphModule, kind: str, environment: Any, constants: set[fx.Node], options: Options
    ) -> None:
        self.kind = kind
        self._regions: list[_CompiledRegion] = []

        def compile_region(region: Region) -> Callable[..., Any]:
            source = RegionSource(region, environment, constants, options.pack_weights)
            part = _CompiledRegion(region, VariantCache(source, "host", options, device=region.device), constants)
            self._regions.append(part)

            def run_region(*arguments: Any) -> Any:  # FX can name a function in its code, but not a method
                return part.run(arguments)

            return run_region

        self._partitioner = RegionPartitioner(module, compile_region)
        self._device, self._host = self._partitioner.device, self._partitioner.host
        register(self)

    def __call__(self, *arguments: Any) -> Any:
        if in_forward_mode():  # a backward graph may be given tangents, although its forward one was not
            refuse_tangents(arguments)
        return call_unwatched(self._host.forward, *arguments)

    @contextlib.contextmanager
    def using_frames(self, frames: DispatchFrames) -> Iterator[None]:
        """Runs each operator between the regions in a frame of its own. The regions' bindings see to their own."""
        ordinary = self._host
        if eager := self._partitioner.eager_nodes:
            graph, copies = fx.Graph(), dict[fx.Node, Any]()
            graph.output(graph.graph_copy(ordinary.graph, copies))
            for node, op in eager.items():
                copies[node].target = frames.wrap(op.dispatch, copies[node].target, self._device.type == "cuda")
            self._host = fx.GraphModule(ordinary, graph)
        try:
            yield
        finally:
            self._host = ordinary

    @property
    def variants(self) -> int:
        """Counts the versions of the code that all its regions hold."""
        return sum(len(part.variants) for part in self._regions)

    @property
    def _compilations(self) -> list[Compilation]:
        return [compilation for part in self._regions if (compilation := part.compilation())]

    def _eager(self) -> list[EagerOp]:
        return [*self._partitioner.eager, *(op for part in self._regions for op in part.eager())]

    def _passed_bytes(self) -> int:
        return self._partitioner.passed_bytes() + sum(part.eager_temp_bytes() for part in self._regions)


class _CompiledRegion:
    """Runs one region. It compiles on the first call, since only real tensors have an alignment."""

    def __init__(self, region: Region, variants: VariantCache, constants: set[fx.Node]) -> None:
        self.variants = variants
        self._region = region
        self._varying = [k for k, node in enumerate(region.inputs, len(region.variables)) if node not in constants]
        self._offsets: list[tuple[int, int]] | None = None
        self._first: Compilation | None = None
        self._failure: str | None = None
        self._eager_function: Callable[..., Any] | None = None

    def run(self, arguments: Sequence[Any]) -> Any:
        """Runs the region's code, or runs the region in eager torch if compiling it has ever failed."""
        if self._eager_function is None:
            try:
                arguments = self._realign(arguments)
                binding = self.variants.binding(arguments)
                run = binding.run
            except StorageError:
                raise
            except Exception as error:
                self._eager_function = self._fall_back_to_eager(error)
            else:
                self._first = self._first or binding.variant.compilation
                return run(arguments)
        return self._eager_function(*arguments)

    def _realign(self, arguments: Sequence[Any]) -> Sequence[Any]:
        """Copies each input that is misaligned in another way than on the first call.

        Slices of a data set come at every alignment, and a copy costs less than compiling a model for each.
        """
        if self._offsets is None:
            self._offsets = [(k, arguments[k].data_ptr() % ALIGNMENT) for k in self._varying]
        for k, first in self._offsets:
            if (offset := arguments[k].data_ptr() % ALIGNMENT) and offset != first:
                require_storage(arguments[k])
                aligned = copy_with_strides(arguments[k], arguments[k].stride())
                arguments = [*arguments[:k], aligned, *arguments[k + 1 :]]
        return arguments

    def compilation(self) -> Compilation | None:
        """Returns the first call's compilation, or None if it failed. Before a call, it assumes aligned inputs."""
        if self._first is None and self._failure is None:
            self._first = self.variants.compile_declared().compilation
        return None if self._failure else self._first

    def eager(self) -> list[EagerOp]:
        if self._failure is None:
            return []
        reason = f"its region was not compiled: {self._failure}"
        return [EagerOp.of(node, reason) for node in self._region.graph.nodes if does_work(node)]

    def eager_temp_bytes(self) -> int:
        if self._failure is None:
            return 0
        graph = self._region.graph
        return allocated_by(filter(does_work, graph.nodes)) - allocated_by(graph.output_node().all_input_nodes)

    def _fall_back_to_eager(self, error: Exception) -> Callable[..., Any]:
        """Warns, and returns a function that runs the region in eager torch.

        A model that eager torch can run must not fail here, even through a fault in the compiler.
        """
        self._failure = str(error) if isinstance(error, CompileError) else f"{type(error).__name__}: {error}"
        warnings.warn(f"perfboard runs part of a graph in eager torch: {self._failure}", RuntimeWarning, stacklevel=1)
        return fx.GraphModule(self._region.module, self._region.graph).forward
