"""Compiles one launch of a hand-written kernel, and reads from its code what perfboard's compiler says of its own."""

from functools import cached_property
from typing import Any

from triton.backends.compiler import GPUTarget

from perfboard.compiler import CompileError
from perfboard.compiler.gpu import limits, machine_code, stages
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
from perfboard.results.programs.metrics import Values, combine

NEAR = 4  # a place and that of its call, which every line table has


class OverLimitError(CompileError):
    """A kernel's blocks need more of some resource than the target has."""


class TritonKernel:
    """Has the `metrics`, `explain`, `describe` and `listings` of a compiled program."""

    def __init__(self, launch: KernelCall, target: GpuTarget, tritons_target: GPUTarget) -> None:
        self.target, self._specialised = target, specialize_call(launch, tritons_target)
        source = self._specialised.source
        identity = repr((source.hash(), source.fn.fn.__code__.co_filename))  # the IR names the file
        self._built = stages.build(source, tritons_target, vars(self._specialised.options), identity)
        demands, name = self._built.demands, source.name
        if over := limits.exceeded_block_limit(demands, target):
            raise OverLimitError(f"kernel {name} could not be launched: {over}")
        if over := limits.exceeded_grid_limit(self._specialised.grid, demands.threads, target):
            raise CompileError(f"kernel {name} could not be launched: {over}")
        self._kinds = {name: kind for name, kind, _ in self._specialised.arguments() if kind != "constexpr"}
        self._accesses = find_accesses(self._built.ir, list(self._kinds))
        self._instructions = list(machine_code.memory_instructions(self._built.assembly))

    @cached_property
    def metrics(self) -> dict[str, float]:
        parts: list[Values] = [{"dispatches": 1}]
        for access in self._accesses:
            if factor := self._factor(access):
                parts.append(metrics.factor_metrics(factor, [tensor.name for tensor in access.tensors]))
        # The others read tables of the maths library. Line 0 is that of code which LLVM has merged.
        places = {access.place[:NEAR] for access in self._accesses}
        own = [i for i in self._instructions if i.place[:NEAR] in places or not i.place[0]]
        widths = Widths([i.bytes for i in own if not i.is_store], [i.bytes for i in own if i.is_store])
        return combine([*parts, metrics.code_metrics([widths], [self._built.usage])])

    def explain(self) -> str:
        return explain.explain(self._description)

    def describe(self) -> dict[str, Any]:
        return self._description.to_dict()

    def listings(self) -> dict[str, str]:
        return {
            "triton": source_text(self._specialised),
            "launch": launch_text(self._specialised),
            self.target.vendor.assembly: machine_code.without_debug_info(self._built.assembly),
        }

    def artifacts(self) -> dict[str, str]:
        return program_artifacts(self.explain(), self.listings(), self._description)

    @cached_property
    def _description(self) -> Description:
        """Describes the launch as one dispatch with one nest, whose loops are the axes of the grid."""
        name = self._specialised.source.name
        tensors: dict[str, dict[str, str]] = {"load": {}, "store": {}}
        for access in self._accesses:
            for tensor in access.tensors:
                tensors[access.kind][tensor.name] = self._kinds.get(tensor.name, "")
        loops: dict[str, int | str] = {f"program_id({axis})": size for axis, size in enumerate(self._specialised.grid)}
        nest = DescribedNest(loops, tuple(map(self._describe_access, self._accesses)))
        nodes = (DescribedNode("triton.jit", name),)
        dispatch = DescribedDispatch(
            name, DispatchKind.KERNEL, nodes, tensors["load"], tensors["store"], (nest,), self._built.usage
        )
        return Description(self.target.name, (dispatch,), ())

    def _describe_access(self, access: IrAccess) -> DescribedAccess:
        tensor = " or ".join(tensor.name for tensor in access.tensors) or "memory"
        index = address_text(access).removeprefix(f"{tensor} + ")
        factor, emitted = self._factor(access), self._emitted(access)
        return DescribedAccess(access.kind, tensor, index, factor, emitted, self._reason(access))

    def _emitted(self, access: IrAccess) -> int | None:
        """The bytes of its narrowest instruction. Where the table cannot tell two calls apart, both count."""
        wanted = access.place[:NEAR], access.kind == "store"
        near = [i for i in self._instructions if (i.place[:NEAR], i.is_store) == wanted]
        return min((i.bytes for i in [i for i in near if i.place == access.place] or near), default=None)

    def _factor(self, access: IrAccess) -> int | None:
        emitted = self._emitted(access)
        return 1 << max(1, emitted // access.itemsize).bit_length() - 1 if emitted and access.elements > 1 else None

    def _reason(self, access: IrAccess) -> str:
        factor, threads = self._factor(access), self._specialised.options.num_warps * self.target.warp_size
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
        elif "tt.dot " in self._built.ir:
            hint = ", or it keeps the layout of tl.dot"
        return f"Triton cannot prove that groups of {2 * factor} lanes are adjacent, aligned and masked alike{hint}"
