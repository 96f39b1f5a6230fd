"""Measures one workload: whole calls on every subject, and perfboard's kernel against what the machine can do."""

import functools
import math
import runpy
from collections.abc import Sequence

import torch
from torch.utils._pytree import tree_leaves

from perfboard.compiler import Graph, compile
from perfboard.compiler.graph.reduce_ops import Contraction
from speed import roofs, timing
from speed.subjects import checked, eager, set_up_peers

DTYPES = {"f32": (torch.float32, 1e-4), "bf16": (torch.bfloat16, 4e-2)}  # with the tolerance of the check
LEAST_STREAM = 1 << 20  # bytes; the time of less traffic says nothing about bandwidth


@functools.cache
def read_workloads(file: str, odd: bool) -> dict:
    """Reads a file of workloads, and returns by name a torch function and a function that makes its inputs."""
    return runpy.run_path(file).get("ODD_WORKLOADS" if odd else "WORKLOADS", {})


def with_dtype(tensors: Sequence[torch.Tensor], dtype: str) -> list[torch.Tensor]:
    return [x.to(DTYPES[dtype][0]) if x.is_floating_point() else x for x in tensors]


@torch.no_grad()
def measure(file: str, odd: bool, name: str, dtype: str, peers: Sequence[str], turns: int) -> dict:
    function, make_inputs = read_workloads(file, odd)[name]
    inputs, tolerance = with_dtype(make_inputs(), dtype), DTYPES[dtype][1]
    expected = tree_leaves(function(*with_dtype(inputs, "f32")))
    torch.compiler.reset()
    program = compile(function, inputs)
    ours = checked(eager(program, inputs), expected, tolerance)
    calls, failures = set_up_peers(peers, function, inputs, expected, tolerance)
    calls = {"perfboard": ours, **calls}
    del expected

    traffic = sum(x.nbytes for x in [*inputs, *tree_leaves(ours())])
    operations = _operations(program._compilation.graphs["input"])
    # A program that takes the same arguments and has next to nothing to do: its time is that of the call alone.
    kernel = {"perfboard": ours, "call": eager(compile(_first_elements, inputs), inputs).call}
    limits, shares = {}, {}
    if operations:
        limits["peak"], peak_operations = roofs.multiply_adds()
    elif traffic >= LEAST_STREAM:
        limits = roofs.copies(traffic)
    seconds = timing.take_turns(calls | kernel | limits, turns)

    if operations:
        shares["FMA peak"] = seconds["peak"] * operations / peak_operations / _kernel_seconds(seconds)
        shares["FMA peak, one thread"] = _share_on_one_thread(kernel, operations, turns)
    elif limits:
        shares["copy bandwidth"] = min(seconds[way] for way in limits) / _kernel_seconds(seconds)
    return {
        "name": name,
        "seconds": {label: seconds[label] for label in calls},
        "failures": failures,
        "kernel_seconds": _kernel_seconds(seconds),
        "traffic_bytes": traffic,
        "operations": operations,
        "roof_seconds": {label: seconds[label] for label in limits},
        "shares": shares,
    }


def _first_elements(*tensors: torch.Tensor) -> torch.Tensor:
    return sum(x[(0,) * x.dim()] for x in tensors)


def _kernel_seconds(seconds: dict[str, float]) -> float:
    return max(seconds["perfboard"] - seconds["call"], 1e-9)


def _operations(graph: Graph) -> int:
    """Counts the floating-point operations of a graph's matmuls and convolutions."""
    return sum(
        2 * node.result.type.numel * math.prod(node.op.reduced_shape(*(value.type for value in node.operands)))
        for node in graph.nodes
        if isinstance(node.op, Contraction)
    )


def _share_on_one_thread(kernel: dict[str, timing.Call], operations: int, turns: int) -> float:
    """Returns the kernel's share of one core's peak, which is the fair limit for a kernel too small for threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        peak, peak_operations = roofs.multiply_adds()
        seconds = timing.take_turns(kernel | {"peak": peak}, turns)
    finally:
        torch.set_num_threads(threads)
    return seconds["peak"] * operations / peak_operations / _kernel_seconds(seconds)
