"""Puts what another compiler made into the metrics and artifacts of perfboard's own, which all the reports read."""

import json
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch

from perfboard.compiler import CompileError, TargetUnavailableError
from perfboard.compiler.index.sizes import ceil_div
from perfboard.compiler.kernel.code import Widths
from perfboard.compiler.targets import Target, resolve_target
from perfboard.errors import PerfboardError
from perfboard.plugins.compilers import own
from perfboard.plugins.compilers.interface import UnavailableError
from perfboard.results import Better, Metric
from perfboard.results.programs.decisions import Decision

KERNEL, LIBRARY, FALLBACK = "kernel", "library call", "fallback to eager torch"

# Those that perfboard's own compiler does not have, in the form of its table.
METRICS = dict.fromkeys(("graph_breaks", "recompiles", "graphs", "loop_nests", "copies"), ("count", Better.LOWER, True))


@dataclass(frozen=True)
class Dispatch:
    name: str
    kind: str
    ops: Sequence[str]
    reads: Mapping[str, str] = field(default_factory=dict)  # types by name
    writes: Mapping[str, str] = field(default_factory=dict)


def find_target(name: str, device: torch.device | None = None) -> Target:
    try:
        return resolve_target(name, device)
    except TargetUnavailableError as error:
        raise UnavailableError(str(error)) from None
    except CompileError as error:
        raise PerfboardError(str(error)) from None


def require_settings(compiler: str, given: Mapping[str, object], *known: str) -> None:
    if unknown := [name for name in given if name not in known]:
        raise PerfboardError(f"the compiler {compiler} takes no {unknown[0]}; it takes {', '.join(known)}")


def split_into_registers(size: int, register: int) -> list[int]:
    """The accesses that one of `size` bytes becomes."""
    return [min(size, register)] * ceil_div(size, register)


def exact_metrics(values: Mapping[str, float], widths: Sequence[Widths]) -> list[Metric]:
    sizes = {"load_width": [n for w in widths for n in w.loads], "store_width": [n for w in widths for n in w.stores]}
    means = {name: round(statistics.fmean(found), 3) for name, found in sizes.items() if found}
    metrics = []
    for name, value in {**values, **means}.items():
        unit, better, gates = (own.METRICS | METRICS)[name]
        metrics.append(Metric(name, float(value), unit, better, True, gates))
    return metrics


def artifacts(
    target: str, dispatches: Sequence[Dispatch], listings: Mapping[str, str], decisions: Sequence[Decision] = ()
) -> dict[str, str]:
    """`listings` are in the order of the pipeline. The names of those before code generation start with `graph/`."""
    lines = [f"{len(dispatches)} dispatch{'' if len(dispatches) == 1 else 'es'} on {target}", ""]
    lines += [f"{dispatch.kind} {dispatch.name}: {', '.join(dispatch.ops)}" for dispatch in dispatches]
    if decisions:
        lines += ["", *map(str, decisions)]
    described = {
        "target": target,
        "dispatches": [vars(dispatch) | {"nests": []} for dispatch in dispatches],
        "decisions": [vars(decision) for decision in decisions],
    }
    texts = {name: text for name, text in listings.items() if text}
    return {"explain": "\n".join(lines) + "\n", **texts, "explain.json": json.dumps(described, indent=1)}
