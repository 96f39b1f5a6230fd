"""Adapts a region of a torch.compile graph to `ProgramSource`, from which a program gets the graph to compile.

A region is a part of that graph that this compiler supports and compiles as one program: see `partition.py`.
"""

from collections.abc import Sequence
from typing import Any

from torch import fx

from perfboard.compiler.frontend.fx_lowering import Lowerer
from perfboard.compiler.frontend.regions.partition import Region
from perfboard.compiler.frontend.source import Trace
from perfboard.compiler.frontend.symbolic.expressions import FixedNumbers, SymbolicNumbers, TraceNumbers
from perfboard.compiler.graph.types import Layout
from perfboard.compiler.index.sizes import Sizes
from perfboard.compiler.torch_internals import pytree


class RegionSource:
    """Implements `ProgramSource` for a region. It lowers the region's FX graph anew for each layout of the inputs.

    Its arguments are those of the region's graph: the values of the size symbols, and then the tensors. `check` does
    nothing, since torch.compile has already checked their shapes and its own guards. `environment` is torch's
    `ShapeEnv`, and `constants` are the inputs that are weights.
    """

    def __init__(self, region: Region, environment: Any, constants: set[fx.Node], pack_weights: bool) -> None:
        self._region, self._environment = region, environment
        self._constants, self._pack_weights = constants, pack_weights

    @property
    def has_symbols(self) -> bool:
        return bool(self._region.variables)

    def check(self, arguments: Sequence[Any]) -> None:
        pass

    def trace(self, arguments: Sequence[Any] | None, symbolic: bool) -> Trace:
        """Lowers the region for the arguments' layouts, or without arguments for the layouts that torch predicts."""
        region, count = self._region, len(self._region.variables)
        fixed = FixedNumbers(dict(zip(region.variables, arguments or (), strict=False)))
        general = SymbolicNumbers(self._environment, region.variables) if symbolic else None
        numbers: TraceNumbers = general or fixed
        lowerer = Lowerer(region.module, numbers, self._pack_weights)
        placeholders = region.graph.find_nodes(op="placeholder")[count:]
        for position, (node, original) in enumerate(zip(placeholders, region.inputs, strict=True)):
            example = node.meta["val"]
            layout = Layout(numbers.shape(example.stride()))
            if arguments is not None:
                # The result of an eager operator need not have the strides that were predicted for it.
                x = arguments[count + position]
                given = Layout.of(x)
                steps = zip(x.shape, given.strides, fixed.shape(example.stride()), strict=True)
                as_traced = all(size == 1 or found == wanted for size, found, wanted in steps)
                layout = Layout(layout.strides, given.offset) if as_traced else given
            lowerer.add_input(node, original.name, layout, original in self._constants)
        lowerer.lower_body(region.graph)
        outputs: Any = region.graph.output_node().args[0]
        for node in outputs:
            lowerer.add_output(node, node.meta["val"].stride())

        def bind(given: Sequence[Any]) -> Sizes:
            return general.sizes(given[:count]) if general else {}

        structure = pytree.tree_structure([0] * len(outputs))
        return Trace(lowerer.finish(), tuple(lowerer.captured), structure, bind=bind if general or not count else None)
