"""Runs a workload in a process of its own, to profile it or to calibrate a slow-down. It prints JSON."""

import builtins
import json
import runpy
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks.planted.edits import KNOB
from perfboard.plugins.profilers.sampling import Stopwatch, wall_time
from perfboard.plugins.profilers.wall_clock import profile_time


def slowdown(run: Callable[[], object], amount: int, pairs: int) -> float:
    """Returns the share by which an amount slows a workload down, from calls that alternate with and without it."""

    def seconds(value: int) -> float:
        setattr(builtins, KNOB, value)
        watch = Stopwatch()
        run()
        return watch.seconds(wall_time())

    return statistics.median(seconds(amount) / seconds(0) for _ in range(pairs)) - 1


def calibrate(run: Callable[[], object], target: float, amount: int) -> dict[str, float]:
    """Finds the amount that gives the target slow-down. If `amount` is 0, the slow-down is only switched on."""
    expected = repr(run())
    for pairs in (2, 3, 3) if amount else ():
        found = slowdown(run, amount, pairs)
        amount = max(round(amount * min(target / max(found, 1e-3), 10)), 1)
    setattr(builtins, KNOB, amount or 1)
    if repr(run()) != expected:
        sys.exit("the edit changes the result")
    return {"amount": amount, "slowdown": slowdown(run, amount or 1, 9)}


def main() -> None:
    workload, task, *arguments = sys.argv[1:]
    setattr(builtins, KNOB, 0)
    run = runpy.run_path(workload)["run"]
    for _ in range(2):
        run()
    if task == "calibrate":
        print(json.dumps(calibrate(run, float(arguments[0]), int(arguments[1]))))
    else:
        print(json.dumps(profile_time(run, Path.cwd()).to_artifacts()))


if __name__ == "__main__":
    main()
