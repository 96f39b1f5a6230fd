"""Decides which of a cluster's kinds of machine times a project, and which results come from a GPU worker."""

import dataclasses
import re
from collections.abc import Callable, Collection, Sequence

from perfboard.errors import PerfboardError
from perfboard.plugins.dask.connection import Worker
from perfboard.results import Machine, Result, Status
from perfboard.results.run import Run, is_same_toolchain
from perfboard.runner.project.node_ids import enclosing_id
from perfboard.runner.task import MeasurementTask, matches_label

_GPU_TARGET = re.compile(r"sm_\d|gfx\d")


def describe_machine(machine: Machine) -> str:
    """Returns a machine's name as the store gives it, with the start of its key in brackets."""
    return f"{machine} ({machine.key[:6]})"


def past_machines(task: MeasurementTask) -> list[str]:
    """Returns the names of the machines that have timed the project, best match first.

    Those that timed whole suites come before the others, and within each group the latest comes first.
    """
    runs = task.store.runs(task.config.project)
    runs = runs[(runs["variant"] == task.variant) & (runs["problem"] == "")][::-1]
    latest_first = zip(runs["machine"], runs["scope"], strict=True)
    timed = [(machine, scope) for machine, scope in latest_first if not scope.exact_only]
    whole = [machine for machine, scope in timed if not scope.is_partial]
    names = task.store.machines()
    return list(dict.fromkeys(names[machine] for machine in [*whole, *dict(timed)]))


def choose_machine(workers: Sequence[Worker], before: Sequence[str], key: str = "") -> Machine:
    """Returns the workers' hardware whose key starts with `key`, else the first in `before`, else the commonest."""
    kinds = list(dict.fromkeys(worker.machine for worker in workers))
    if key and not (kinds := [machine for machine in kinds if machine.key.startswith(key)]):
        there = "; ".join(dict.fromkeys(describe_machine(worker.machine) for worker in workers))
        raise PerfboardError(f"no worker is on machine {key}; they are on {there}")

    def rank(machine: Machine) -> tuple[int, int, str]:
        age = next((place for place, name in enumerate(before) if matches_label(machine, name)), len(before))
        return age, -len({worker.host for worker in workers if worker.machine == machine}), machine.key

    return min(kinds, key=rank)


def warn_of_differences(workers: Sequence[Worker], project: str, tell: Callable[[str], None]) -> None:
    """Warns if the workers that share a range of commits differ in their hardware or packages."""
    if len(kinds := dict.fromkeys(describe_machine(worker.machine) for worker in workers)) > 1:
        tell(f"warning: the workers' hardware differs, which may split the `host` target's series: {'; '.join(kinds)}")
    for other in workers[1:]:
        one, two = workers[0].packages, other.packages
        if not is_same_toolchain(one, two, project):
            names = sorted(name for name in one.keys() | two.keys() if one.get(name) != two.get(name))
            listed = ", ".join(f"{name} {one.get(name, 'none')} and {two.get(name, 'none')}" for name in names[:5])
            tell(f"warning: the workers' packages differ, which may look like a commit's doing: {listed}")


def gpu_candidates(run: Run, is_timed: bool) -> set[str]:
    """Returns the *candidates* of a run without a GPU: the benchmarks that are worth measuring again on a GPU worker.

    These are all that were skipped, since the reason of a skip need not mention the GPU. In a timed run they also
    include those that were compiled for a GPU and have no time.
    """
    return {r.benchmark for r in run.results if r.status is Status.SKIPPED or (is_timed and _lacks_gpu_time(r))}


def _lacks_gpu_time(result: Result) -> bool:
    has_time = any(metric.name == "time" for metric in result.metrics)
    return result.status is Status.OK and bool(_GPU_TARGET.match(result.target)) and not has_time


def new_results(run: Run, on_gpu: Run, candidates: Collection[str]) -> tuple[Result, ...]:
    """Returns the results of the GPU worker's run that should replace those in `run`.

    A candidate that is skipped there too, or again has no time, gains nothing and so keeps its first result and its
    machine. A candidate may be a whole module, whose results are then taken or left together.
    """
    skipped = {result.benchmark for result in run.results if result.status is Status.SKIPPED}

    def candidate_of(result: Result) -> str:
        return enclosing_id(result.benchmark, candidates) or result.benchmark

    def is_gain(result: Result) -> bool:
        return result.status is not Status.SKIPPED and (candidate_of(result) in skipped or not _lacks_gpu_time(result))

    gained = {candidate_of(result) for result in on_gpu.results if is_gain(result)}
    return tuple(result for result in on_gpu.results if candidate_of(result) in gained)


def merge_runs(run: Run, on_gpu: Run, candidates: Collection[str]) -> list[Run]:
    """Combines a run with the GPU worker's run of its candidates.

    Returns one run if the hardware and the packages are the same. Otherwise each machine has its own, `run`'s first.
    """
    taken = new_results(run, on_gpu, candidates)
    if not taken:
        return [run]
    replaced = {enclosing_id(result.benchmark, candidates) for result in taken} | {r.benchmark for r in taken}
    rest = tuple(result for result in run.results if result.benchmark not in replaced)
    if (run.machine, run.packages) == (on_gpu.machine, on_gpu.packages):
        return [dataclasses.replace(run, results=rest + taken)]
    if not rest:
        return [dataclasses.replace(on_gpu, results=taken, scope=run.scope)]
    return [dataclasses.replace(run, results=rest), dataclasses.replace(on_gpu, results=taken)]


def mark_failed(run: Run, names: Collection[str], reason: str) -> Run:
    results = (
        dataclasses.replace(r, status=Status.FAILED, reason=reason) if r.benchmark in names else r for r in run.results
    )
    return dataclasses.replace(run, results=tuple(results))
