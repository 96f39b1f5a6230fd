"""Turns what Inductor, IREE or XLA made into metrics and artifacts like those of perfboard's own compiler.

Reports, alerts and the Why page then need not know which compiler ran.

A *dispatch* is one launch of a kernel or a library routine. A *listing* is the program's text at one stage of
compiling. *Artifacts* are the named texts that are stored with a result.
"""

from collections.abc import Iterable, Mapping, Sequence

import torch

from perfboard.compiler import CompileError, TargetUnavailableError
from perfboard.compiler.index.sizes import ceil_div
from perfboard.compiler.kernel.code import Widths
from perfboard.compiler.pipeline.metrics import code_metrics
from perfboard.compiler.targets import GpuTarget, Target, resolve_target
from perfboard.errors import PerfboardError
from perfboard.plugins.compilers.interface import UnavailableError
from perfboard.results import Metric
from perfboard.results.programs.artifacts import program_artifacts
from perfboard.results.programs.decisions import Decision
from perfboard.results.programs.description import DescribedDispatch, DescribedNode, Description, DispatchKind
from perfboard.results.programs.locations import SourceLocation, at
from perfboard.results.programs.metrics import exact_metrics


def find_target(name: str, device: torch.device | None = None) -> Target:
    """Returns a target by name, and turns the compiler's errors into those of a plugin."""
    try:
        return resolve_target(name, device)
    except TargetUnavailableError as error:
        raise UnavailableError(str(error)) from None
    except CompileError as error:
        raise PerfboardError(str(error)) from None


def require_settings(compiler: str, given: Mapping[str, object], *known: str) -> None:
    """Raises PerfboardError if a keyword of `perf.compile` is not among those that the compiler knows."""
    if unknown := [name for name in given if name not in known]:
        raise PerfboardError(f"the compiler {compiler} takes no {unknown[0]}; it takes {', '.join(known)}")


def split_into_registers(size: int, register: int) -> list[int]:
    """Returns the widths of the instructions that an access of `size` bytes becomes, with registers of this width."""
    return [min(size, register)] * ceil_div(size, register)


def make_metrics(target: Target, values: Mapping[str, float], widths: Sequence[Widths]) -> list[Metric]:
    """Returns the metrics in `values`, and the mean widths of the kernels' accesses."""
    return exact_metrics({**values, **code_metrics(widths)}, isinstance(target, GpuTarget))


def make_dispatch(
    name: str,
    kind: DispatchKind,
    ops: Iterable[str],
    reads: Mapping[str, str],
    writes: Mapping[str, str],
    locations: Mapping[str, SourceLocation | None] | None = None,
) -> DescribedDispatch:
    """Describes a dispatch of which only the labels of the ops, and the types of the tensors by name, are known.

    `locations` has those of the ops by label. The dispatch takes the last of them.
    """
    known = {label: location for label, location in (locations or {}).items() if location}
    nodes = tuple(DescribedNode(label, location=known.get(label)) for label in ops)
    return DescribedDispatch(
        name, kind, nodes, dict(reads), dict(writes), location=next(reversed(known.values()), None)
    )


def make_artifacts(
    target: Target,
    dispatches: Sequence[DescribedDispatch],
    listings: Mapping[str, str],
    decisions: Sequence[Decision] = (),
) -> dict[str, str]:
    """Returns a program's artifacts, without the listings that are empty.

    `listings` must be in the order of the compiler's stages. The name of each listing of a graph starts with `graph/`.
    """
    description = Description(target.name, tuple(dispatches), tuple(decisions))
    lines = [description.heading, ""]
    lines += [
        f"{dispatch.kind} {dispatch.name}: {', '.join(dispatch.ops)}{at(dispatch.location)}" for dispatch in dispatches
    ]
    if decisions:
        lines += ["", *map(str, decisions)]
    texts = {name: text for name, text in listings.items() if text}
    return program_artifacts("\n".join(lines) + "\n", texts, description)
