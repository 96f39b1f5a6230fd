"""Which of a cluster's kinds of machine continues a project's series."""

import dataclasses
import re
from collections.abc import Callable, Collection, Sequence

from perfboard.errors import PerfboardError
from perfboard.plugins.dask.connection import Worker
from perfboard.results import Machine, Result, Status
from perfboard.results.run import EXACT_ONLY, Run, is_partial, is_same_toolchain
from perfboard.runner.project.node_ids import enclosing_id
from perfboard.runner.task import MeasurementTask, is_named


def describe_machine(machine: Machine) -> str:
    return f"{machine} ({machine.key[:6]})"


def past_machines(task: MeasurementTask) -> list[str]:
    """The machines of the stored runs: first those that have timed whole suites, the latest first."""
    runs = task.store.runs(task.config.project)
    runs = runs[(runs["variant"] == task.variant) & (runs["problem"] == "")][::-1]
    latest_first = zip(runs["machine"], runs["scope"], strict=True)
    timed = [(machine, scope) for machine, scope in latest_first if EXACT_ONLY not in (scope or ())]
    whole = [machine for machine, scope in timed if not is_partial(scope)]
    names = task.store.machines()
    return list(dict.fromkeys(names[machine] for machine in [*whole, *dict(timed)]))


def choose_machine(workers: Sequence[Worker], before: Sequence[str], key: str = "") -> Machine:
    """The one that `key` names, else the first that the history has, else the one of which there are most."""
    kinds = list(dict.fromkeys(worker.machine for worker in workers))
    if key and not (kinds := [machine for machine in kinds if machine.key.startswith(key)]):
        there = "; ".join(dict.fromkeys(describe_machine(worker.machine) for worker in workers))
        raise PerfboardError(f"no worker is on machine {key}; they are on {there}")

    def rank(machine: Machine) -> tuple[int, int, str]:
        age = next((place for place, name in enumerate(before) if is_named(machine, name)), len(before))
        return age, -len({worker.host for worker in workers if worker.machine == machine}), machine.key

    return min(kinds, key=rank)


def warn_of_differences(workers: Sequence[Worker], project: str, tell: Callable[[str], None]) -> None:
    """Among workers that share a range of commits."""
    if len(kinds := dict.fromkeys(describe_machine(worker.machine) for worker in workers)) > 1:
        tell(f"warning: the workers' hardware differs, which may split the `host` target's series: {'; '.join(kinds)}")
    for other in workers[1:]:
        one, two = workers[0].packages, other.packages
        if not is_same_toolchain(one, two, project):
            names = sorted(name for name in one.keys() | two.keys() if one.get(name) != two.get(name))
            listed = ", ".join(f"{name} {one.get(name, 'none')} and {two.get(name, 'none')}" for name in names[:5])
            tell(f"warning: the workers' packages differ, which may look like a commit's doing: {listed}")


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
