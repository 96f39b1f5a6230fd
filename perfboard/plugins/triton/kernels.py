"""Compiles one configuration of a user's Triton kernel, and reads its metrics and description from its code.

An *access* is one load or store in the kernel's source. Its *vector factor* is how many elements one instruction moves
for it.
"""

from functools import cached_property
from typing import Any

from perfboard.compiler import CompileError
from perfboard.compiler.gpu import limits, machine_code, stages
from perfboard.compiler.graph.user_code import user_location
from perfboard.compiler.kernel.code import Widths
from perfboard.compiler.pipeline import explain, metrics
from perfboard.compiler.targets import GpuTarget
from perfboard.plugins.triton.accesses import IrAccess, find_accesses
from perfboard.plugins.triton.launches import KernelCall, specialize_call
from perfboard.plugins.triton.listings import address_text, launch_text, source_text
from perfboard.results.programs.artifacts import program_artifacts
from perfboard.results.programs.description import (
    DescribedAccess,
    DescribedDispatch,
    DescribedNest,
    DescribedNode,
    Description,
    DispatchKind,
)
from perfboard.results.programs.locations import SourceLocation
from perfboard.results.programs.metrics import Values, combine
from perfboard.results.programs.source_lines import portable

# How many numbers of a source position the assembly's line table always has: a line and a column, and those of the
# nearest call.
_KNOWN_PREFIX = 4


class OverLimitError(CompileError):
    """Reports that a kernel's blocks need more of some resource than the target has."""


class TritonKernel:
    """Holds a compiled kernel. It has `metrics`, `explain`, `describe` and `listings`, as a `Program` does."""

    def __init__(self, launch: KernelCall, target: GpuTarget) -> None:
        self.target, self._specialization = target, specialize_call(launch, target)
        source = self._specialization.source
        identity = repr((source.hash(), source.fn.fn.__code__.co_filename))  # the IR names the file
        self._build = stages.build_kernel(self._specialization.request, identity)
        resources, name = self._build.resources, source.name
        if excess := limits.exceeded_block_limit(resources, target):
            raise OverLimitError(f"kernel {name} could not be launched: {excess}")
        if excess := limits.exceeded_grid_limit(self._specialization.grid, resources.threads, target):
            raise CompileError(f"kernel {name} could not be launched: {excess}")
        self._types = {name: kind for name, kind, _ in self._specialization.arguments() if kind != "constexpr"}
        self._accesses = find_accesses(self._build.ir, list(self._types))
        self._instructions = list(machine_code.memory_instructions(self._build.assembly))

    @cached_property
    def metrics(self) -> dict[str, float]:
        """Returns the exact metrics that can be read from the code."""
        parts: list[Values] = [{"dispatches": 1}]
        for access in self._accesses:
            if factor := self._vector_factor(access):
                parts.append(metrics.factor_metrics(factor, [tensor.name for tensor in access.tensors]))
        # Other instructions read tables of the maths library. Line 0 is that of code which LLVM has merged.
        places = {access.place[:_KNOWN_PREFIX] for access in self._accesses}
        own = [i for i in self._instructions if i.place[:_KNOWN_PREFIX] in places or not i.place[0]]
        widths = Widths([i.bytes for i in own if not i.is_store], [i.bytes for i in own if i.is_store])
        return combine([*parts, metrics.code_metrics([widths], [self._build.usage])])

    def explain(self) -> str:
        return explain.explain(self._description)

    def describe(self) -> dict[str, Any]:
        return self._description.to_dict()

    def listings(self) -> dict[str, str]:
        return {
            "triton": source_text(self._specialization),
            "launch": launch_text(self._specialization),
            self.target.vendor.assembly: machine_code.without_debug_info(self._build.assembly),
        }

    def artifacts(self) -> dict[str, str]:
        return program_artifacts(self.explain(), self.listings(), self._description)

    @cached_property
    def _description(self) -> Description:
        """Describes the launch as one dispatch with one nest, whose loops are the axes of the grid."""
        name, code = self._specialization.source.name, self._specialization.source.fn.fn.__code__
        tensors: dict[str, dict[str, str]] = {"load": {}, "store": {}}
        for access in self._accesses:
            for tensor in access.tensors:
                tensors[access.kind][tensor.name] = self._types.get(tensor.name, "")
        loops: dict[str, int | str] = {
            f"program_id({axis})": size for axis, size in enumerate(self._specialization.grid)
        }
        nest = DescribedNest(loops, tuple(map(self._describe_access, self._accesses)))
        location = portable(SourceLocation(code.co_filename, code.co_firstlineno))
        nodes = (DescribedNode("triton.jit", name, location=location),)
        dispatch = DescribedDispatch(
            name, DispatchKind.KERNEL, nodes, tensors["load"], tensors["store"], (nest,), self._build.usage, location
        )
        return Description(self.target.name, (dispatch,), ())

    def _describe_access(self, access: IrAccess) -> DescribedAccess:
        tensor = " or ".join(tensor.name for tensor in access.tensors) or "memory"
        index = address_text(access).removeprefix(f"{tensor} + ")
        factor, emitted = self._vector_factor(access), self._emitted_bytes(access)
        location = user_location(access.stack)
        return DescribedAccess(
            access.kind, tensor, index, factor, emitted, self._explain_factor(access), location and portable(location)
        )

    def _emitted_bytes(self, access: IrAccess) -> int | None:
        """Returns the width of an access's narrowest instruction.

        Calls that the line table cannot tell apart all count.
        """
        wanted = access.place[:_KNOWN_PREFIX], access.kind == "store"
        near = [i for i in self._instructions if (i.place[:_KNOWN_PREFIX], i.is_store) == wanted]
        exact = [i for i in near if i.place == access.place]
        return min((i.bytes for i in exact or near), default=None)

    def _vector_factor(self, access: IrAccess) -> int | None:
        """Returns how many elements an access's narrowest instruction moves, rounded down to a power of two.

        Returns None for a scalar access, or one that has no instruction.
        """
        emitted = self._emitted_bytes(access)
        if not emitted or access.elements <= 1:
            return None
        elements = max(1, emitted // access.itemsize)
        return 1 << (elements.bit_length() - 1)

    def _explain_factor(self, access: IrAccess) -> str:
        """Says why an access's factor is no larger."""
        factor = self._vector_factor(access)
        threads = self._specialization.request.options["num_warps"] * self.target.warp_size
        if factor is None:
            return "the same element in every lane" if access.elements == 1 else "it has no instruction of its own"
        if factor * access.itemsize >= self.target.vector_bytes:
            return f"the full {self.target.vector_bytes} bytes"
        if access.elements <= factor * threads:
            return f"{threads} threads share a block of {access.elements} elements"
        unknown = [parameter.name for parameter in access.depends_on if not parameter.is_divisible]
        hint = ""
        if unknown:
            hint = f"; not known to be a multiple of 16: {', '.join(unknown)}"
        elif "tt.dot " in self._build.ir:
            hint = ", or it keeps the layout of tl.dot"
        return f"Triton cannot prove that groups of {2 * factor} lanes are adjacent, aligned and masked alike{hint}"
