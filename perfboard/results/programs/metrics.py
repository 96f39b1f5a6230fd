"""Lists the exact metrics of compiled programs, for every compiler, and combines those of a program's parts.

An *exact* metric has no noise, and it *gates* if a change for the worse counts as a regression. To add a metric, give
it a row in `METRICS` and report it under that name from the code that can measure it. A test then asks for its
definition in the manual.
"""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from perfboard.results.model import Better, Metric

Values = dict[str, float]  # by the metric's name


def mean(values: Sequence[float]) -> float:
    """Returns the mean, rounded so that it prints briefly and compares exactly."""
    return round(statistics.fmean(values), 3)


@dataclass(frozen=True)
class MetricDefinition:
    """Says how to read an exact metric. By default it is a count that adds up, gates, and is better when lower."""

    unit: str = "count"
    better: Better = Better.LOWER
    combine: Callable[[Sequence[float]], float] = sum  # over the dispatches of a program, or its regions
    gates: bool = True  # False for a metric that moves with ordinary tuning
    gates_on_cpu: bool = True
    starts_at_zero: bool = False  # perfboard's compiler reports it even for a program with nothing to count
    own: bool = True  # whether perfboard's own compiler has it


METRICS = {
    "dispatches": MetricDefinition(starts_at_zero=True),
    "library_calls": MetricDefinition(starts_at_zero=True),
    "fallback_ops": MetricDefinition(starts_at_zero=True),
    "bytes_moved": MetricDefinition("B", starts_at_zero=True),
    "narrow_bytes": MetricDefinition("B", starts_at_zero=True),
    "temp_bytes": MetricDefinition("B", starts_at_zero=True),
    "padded_packs": MetricDefinition(starts_at_zero=True),
    "vector_factor": MetricDefinition("elements", Better.HIGHER, min),
    "load_width": MetricDefinition("B", Better.HIGHER, mean, gates=False),
    "store_width": MetricDefinition("B", Better.HIGHER, mean, gates=False),
    "instructions": MetricDefinition(gates=False),
    "registers": MetricDefinition(combine=max, gates=False),
    # A CPU spills into its L1 cache, and often outside the loop, so a better kernel may spill more.
    "spills": MetricDefinition(gates_on_cpu=False),
    "shared_memory": MetricDefinition("B", combine=max, gates=False),
    # Inductor's
    "loop_nests": MetricDefinition(own=False),
    "graphs": MetricDefinition(own=False),
    "graph_breaks": MetricDefinition(own=False),
    "recompiles": MetricDefinition(own=False),
    # IREE's
    "copies": MetricDefinition(own=False),
    # An autotuned Triton kernel's
    "configurations": MetricDefinition(better=Better.NEITHER, gates=False, own=False),
}
ZEROS: Mapping[str, float] = {name: 0 for name, definition in METRICS.items() if definition.starts_at_zero}


def for_tensor(metric: str, tensor: str) -> str:
    """Returns the name of a metric's value for one tensor, such as `vector_factor[x]`."""
    return f"{metric}[{tensor}]"


def base_name(name: str) -> str:
    """Returns the row of `METRICS` for a name: `vector_factor` for `vector_factor[x]`."""
    return name.partition("[")[0]


def combine(parts: Iterable[Mapping[str, float]]) -> Values:
    """Returns the metrics of a whole from those of its parts, in the table's order. A part may lack any metric.

    >>> combine([{"registers": 8, "dispatches": 1}, {"registers": 5, "dispatches": 1, "vector_factor": 4}])
    {'dispatches': 2, 'vector_factor': 4, 'registers': 8}
    """
    collected = defaultdict[str, list[float]](list)
    for part in parts:
        for name, value in part.items():
            collected[name].append(value)
    order = list(METRICS)
    names = sorted(collected, key=lambda name: order.index(base_name(name)))
    return {name: METRICS[base_name(name)].combine(collected[name]) for name in names}


def exact_metrics(values: Mapping[str, float], on_gpu: bool) -> list[Metric]:
    """Returns values as the metrics of a result, each with its unit, its direction and whether it gates."""
    metrics = []
    for name, value in values.items():
        definition = METRICS[base_name(name)]
        gates = definition.gates and (on_gpu or definition.gates_on_cpu)
        metrics.append(Metric(name, float(value), definition.unit, definition.better, exact=True, gates=gates))
    return metrics
