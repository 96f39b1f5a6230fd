"""Times perfboard's CPU kernels beside eager torch and torch.compile's default back end, in one run.

Whole calls are timed, output allocation included. The three take turns in shuffled order, and each figure is the
median of the turns. Exits with 1 if perfboard is slower than torch.compile on any workload.
"""

import argparse
import random
import statistics
import sys
import time
from collections.abc import Callable, Sequence

import torch
from workloads import WORKLOADS

from perfboard.compiler import compile

TURN_SECONDS = 0.03


def seconds_per_call(function: Callable[..., object], inputs: Sequence[torch.Tensor], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        function(*inputs)
    return (time.perf_counter() - start) / calls


def measure(name: str, turns: int) -> dict[str, float]:
    function, make_inputs = WORKLOADS[name]
    inputs = make_inputs()
    torch.compiler.reset()
    subjects = {
        "perfboard": compile(function, inputs),
        "inductor": torch.compile(function, dynamic=False),
        "eager": function,
    }
    calls = {}
    for label, subject in subjects.items():
        torch.testing.assert_close(subject(*inputs), function(*inputs), rtol=1e-4, atol=1e-4)
        calls[label] = max(1, round(TURN_SECONDS / seconds_per_call(subject, inputs, 3)))
    samples: dict[str, list[float]] = {label: [] for label in subjects}
    order = random.Random(0)
    for _ in range(turns):
        for label in order.sample(list(subjects), len(subjects)):
            samples[label].append(seconds_per_call(subjects[label], inputs, calls[label]))
    return {label: statistics.median(times) for label, times in samples.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(WORKLOADS)}; all by default")
    parser.add_argument("--turns", type=int, default=21)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(WORKLOADS):
        parser.error(f"unknown workload {unknown.pop()}")
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads; µs a call\n")
    print("| workload | perfboard | Inductor | eager | Inductor / perfboard | eager / perfboard |")
    print("|---|--:|--:|--:|--:|--:|")
    behind = False
    for name in arguments.names or WORKLOADS:
        ours, inductor, eager = measure(name, arguments.turns).values()
        times = " | ".join(f"{t * 1e6:,.{int(t < 1e-4)}f}" for t in (ours, inductor, eager))
        print(f"| {name} | {times} | {inductor / ours:.2f} | {eager / ours:.2f} |", flush=True)
        behind |= inductor < ours
    return int(behind)


if __name__ == "__main__":
    sys.exit(main())
