"""Which of a cluster's kinds of machine continues a project's series."""

from collections.abc import Callable, Sequence

from perfboard.errors import PerfboardError
from perfboard.plugins.dask.connection import Worker
from perfboard.results import Machine
from perfboard.results.run import EXACT_ONLY, is_partial, is_same_toolchain
from perfboard.runner.task import MeasurementTask, is_named


def described(machine: Machine) -> str:
    return f"{machine} ({machine.key[:6]})"


def timed_before(task: MeasurementTask) -> list[str]:
    """The machines of the stored runs: first those that have timed whole suites, the latest first."""
    runs = task.store.runs(task.config.project)
    runs = runs[(runs["variant"] == task.variant) & (runs["problem"] == "")][::-1]
    latest_first = zip(runs["machine"], runs["scope"], strict=True)
    timed = [(machine, scope) for machine, scope in latest_first if EXACT_ONLY not in (scope or ())]
    whole = [machine for machine, scope in timed if not is_partial(scope)]
    names = task.store.machines()
    return list(dict.fromkeys(names[machine] for machine in [*whole, *dict(timed)]))


def usual(workers: Sequence[Worker], before: Sequence[str], key: str = "") -> Machine:
    """The one that `key` names, else the first that the history has, else the one of which there are most."""
    kinds = list(dict.fromkeys(worker.machine for worker in workers))
    if key and not (kinds := [machine for machine in kinds if machine.key.startswith(key)]):
        there = "; ".join(dict.fromkeys(described(worker.machine) for worker in workers))
        raise PerfboardError(f"no worker is on machine {key}; they are on {there}")

    def rank(machine: Machine) -> tuple[int, int, str]:
        age = next((place for place, name in enumerate(before) if is_named(machine, name)), len(before))
        return age, -len({worker.host for worker in workers if worker.machine == machine}), machine.key

    return min(kinds, key=rank)


def tell_differences(workers: Sequence[Worker], project: str, tell: Callable[[str], None]) -> None:
    """Among workers that share a range of commits."""
    if len(kinds := dict.fromkeys(described(worker.machine) for worker in workers)) > 1:
        tell(f"warning: the workers' hardware differs, which may split the `host` target's series: {'; '.join(kinds)}")
    for other in workers[1:]:
        one, two = workers[0].packages, other.packages
        if not is_same_toolchain(one, two, project):
            names = sorted(name for name in one.keys() | two.keys() if one.get(name) != two.get(name))
            listed = ", ".join(f"{name} {one.get(name, 'none')} and {two.get(name, 'none')}" for name in names[:5])
            tell(f"warning: the workers' packages differ, which may look like a commit's doing: {listed}")
