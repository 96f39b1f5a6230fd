"""Tells from a run on a worker without a GPU which benchmarks need one, and joins what a GPU worker makes of them."""

import dataclasses
import re
from collections.abc import Collection

from perfboard.results import Result, Status
from perfboard.results.run import Run
from perfboard.runner.project.node_ids import enclosing_id

NOBODY = "no worker declares a GPU"
_ASKS = re.compile(r"\b(gpus?|cuda|rocm)\b", re.IGNORECASE)
_TARGET = re.compile(r"sm_\d|gfx\d")


def was_skipped(result: Result) -> bool:
    """By the `gpu` marker, by `perf.gpu`, or by the test's own condition."""
    return result.status is Status.SKIPPED and bool(_ASKS.search(result.reason))


def was_only_compiled(result: Result) -> bool:
    could_run = _TARGET.match(result.target) and "meta tensors" not in result.reason
    return bool(could_run) and result.status is Status.OK and all(metric.name != "time" for metric in result.metrics)


def gpu_cases(run: Run, is_timed: bool) -> set[str]:
    return {r.benchmark for r in run.results if was_skipped(r) or (is_timed and was_only_compiled(r))}


def unplaced(run: Run, why: str = NOBODY) -> Run:
    results = (dataclasses.replace(r, reason=f"{r.reason}; {why}") if was_skipped(r) else r for r in run.results)
    return dataclasses.replace(run, results=tuple(results))


def failed(run: Run, names: Collection[str], why: str) -> Run:
    results = (
        dataclasses.replace(r, status=Status.FAILED, reason=why) if r.benchmark in names else r for r in run.results
    )
    return dataclasses.replace(run, results=tuple(results))


def joined(run: Run, on_gpu: Run, names: Collection[str]) -> list[Run]:
    """One run if the hardware and the packages are the same, else each machine's; `run`'s comes first."""
    moved = {enclosing_id(result.benchmark, names) for result in on_gpu.results} | {r.benchmark for r in on_gpu.results}
    rest = tuple(result for result in run.results if result.benchmark not in moved)
    if (run.machine, run.packages) == (on_gpu.machine, on_gpu.packages):
        return [dataclasses.replace(run, results=rest + on_gpu.results)]
    if not rest:
        return [dataclasses.replace(on_gpu, scope=run.scope)]
    return [dataclasses.replace(run, results=rest), on_gpu]
