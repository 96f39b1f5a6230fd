"""Runs all that needs a GPU, from the source tree and within eight minutes, and leaves a run file.

The checks run first, side by side, since compiling is most of their work. Then the timings have the GPU to themselves.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from on_gpu.report import print_report
from on_gpu.sessions import ROOT, Outcome, Session, find_sanitizer, run_together

from perfboard.exit_status import Exit
from perfboard.results.runfile import read_json_bytes

CHECKS_END, TIMINGS_END = 190, 455  # seconds from the start
STEPS = "tests", "cases", "sanitizer", "workloads"
TIMED = {step: f"benchmarks/on_gpu/test_{step}.py" for step in ("workloads", "contractions")}
TESTS = [
    "kernel/test_contractions",
    "kernel/test_fusion",
    "gpu/test_gpu",
    "gpu/test_gpu_blocks",
    "gpu/test_gpu_kernels",
    "frontend/test_pointwise",
    "test_properties",
    "kernel/test_reductions",
    "kernel/test_schedules",
    "gpu/test_widths",
]
SANITIZED = "suites/test_pad_vectorization.py", "suites/test_resize_forks.py"
TAILS = "tests/compiler/on_gpu/tails.py", "tests/compiler/gpu/test_widths.py"
LOG_LINES = 60


def checks(steps: Sequence[str], target: str, sanitizer: str | None, options: argparse.Namespace) -> list[Session]:
    chosen = options.chosen

    def selecting(expression: str) -> list[str]:
        return ["--benchmark-disable", "-k", f"({expression}) and ({chosen})" if chosen else expression]

    def shards(step: str, count: int, *arguments: str) -> list[Session]:
        return [Session(step, [*arguments, f"--shard={number + 1}/{count}"]) for number in range(count)]

    cores = min(16, len(os.sched_getaffinity(0)))
    files = [f"tests/compiler/{name}.py" for name in TESTS]
    files += ["tests/compiler/gpu/test_gpu_launch.py" if options.rehearse else "tests/compiler/on_gpu/launches.py"]
    sessions = [
        *shards(
            "tests",
            max(1, cores // 2),
            *files,
            *selecting("gpu or sm_90 or triton or realigned or too_few or unrolled_loop"),
        ),
        *shards("cases", max(1, cores // 5), "suites", *selecting(target)),
    ]
    if sanitizer:
        sessions += [Session("sanitizer", [path, *selecting(target)], sanitizer) for path in SANITIZED]
        sessions += [Session("sanitizer", [*TAILS, *selecting("tails or realigned_loads")], sanitizer)]
    return [session for session in sessions if session.step in steps]


def conclude(step: str, outcomes: Sequence[Outcome]) -> tuple[bool, str]:
    """Returns whether a step passed, and a line that sums it up. Prints the end of each failed session's log."""
    own = [outcome for outcome in outcomes if outcome.session.step == step]
    if own and all(outcome.is_refused for outcome in own):
        return True, f"{step}: NOT RUN, because compute-sanitizer does not support this device"
    for outcome in (outcome for outcome in own if outcome.problem):
        print(f"\n$ {' '.join(outcome.session.command)}", *outcome.log.splitlines()[-LOG_LINES:], sep="\n", flush=True)
    counts = {word: sum(outcome.count(word) for outcome in own) for word in ("passed", "failed", "skipped")}
    problems = sorted({outcome.problem for outcome in own} - {""})
    if not problems and not counts["passed"]:
        problems = ["nothing passed"]
    verdict = f"FAILED, {'; '.join(problems)}" if problems else "no finding" if step == "sanitizer" else "ok"
    return not problems, f"{step}: {verdict} ({', '.join(f'{count} {word}' for word, count in counts.items())})"


def find_target(parser: argparse.ArgumentParser, rehearses: bool) -> str:
    import torch
    import triton

    from perfboard.compiler.targets import gpu_of

    if rehearses == torch.cuda.is_available():
        parser.error("a rehearsal is for a machine with no GPU" if rehearses else "torch finds no GPU; try --rehearse")
    where = "A REHEARSAL on the CPU, whose times mean nothing" if rehearses else torch.cuda.get_device_name()
    print(f"{where}; torch {torch.__version__}, Triton {triton.__version__}", flush=True)
    return "sm_90" if rehearses else gpu_of(torch.device("cuda", 0)).name


def main() -> int:
    began, known = time.monotonic(), dict.fromkeys([*STEPS, *TIMED])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"of {', '.join(known)}; by default all but the last")
    parser.add_argument("-k", dest="chosen", metavar="EXPRESSION", help="only what matches, as for pytest")
    parser.add_argument("--output", type=Path, default=ROOT / ".perfboard/gpu-run.json", help="the run file")
    parser.add_argument("--rehearse", action="store_true", help="go through the steps on small CPU tensors")
    parser.add_argument("--unlimited", action="store_true", help="take as long as it takes, as on few cores")
    options = parser.parse_args()
    if unknown := set(options.steps) - set(known):
        parser.error(f"unknown step {unknown.pop()}; there are {', '.join(known)}")
    steps, target = list(dict.fromkeys(options.steps or STEPS)), find_target(parser, options.rehearse)
    output, sanitizer = options.output.absolute(), find_sanitizer()
    began += 1e6 * options.unlimited
    timed = [TIMED[step] for step in steps if step in TIMED]
    selection = ["-k", options.chosen] if options.chosen else []

    with tempfile.TemporaryDirectory(prefix="perfboard-gpu-") as folder:
        # Fresh, so that Inductor tunes its kernels now, on an idle GPU. Its pool of processes would only be idle.
        settings = {f"{name}_CACHE_DIR": f"{folder}/{name}" for name in ("TRITON", "TORCHINDUCTOR", "PERFBOARD")}
        settings |= {"TORCHINDUCTOR_COMPILE_THREADS": "1", "OMP_NUM_THREADS": "1", "PERFBOARD_VERIFY": "1"}
        settings |= {"PERFBOARD_GPU_REHEARSAL": str(int(options.rehearse))}
        sessions = checks(steps, target, sanitizer, options)
        if sessions and timed:  # this fills Triton's cache meanwhile
            ours = "not (inductor or eager or copy or autotuned)"
            if options.chosen:
                ours += f" and ({options.chosen})"
            sessions.append(Session("compiling", [*timed, "--benchmark-disable", "-k", ours]))
        outcomes = run_together(sessions, settings, began + CHECKS_END)
        checked = [step for step in steps if step not in TIMED and (sanitizer or step != "sanitizer")]
        verdicts = [conclude(step, outcomes) for step in checked]
        if "sanitizer" in steps and not sanitizer:
            verdicts.append((True, "sanitizer: NOT RUN, because compute-sanitizer is not on the PATH or in CUDA_HOME"))
        if timed:
            output.unlink(missing_ok=True)
            flags = [f"--perfboard-output={output}", *["--perfboard-variant=rehearsal"] * options.rehearse]
            timing = Session("timings", [*timed, *selection, *flags])
            verdicts.append(conclude(timing.step, run_together([timing], settings, began + TIMINGS_END)))

    if timed and output.exists():
        print_report(json.loads(read_json_bytes(output))["run"]["results"], options.rehearse)
        verdicts.append((True, f"run file: {output}"))
    print("", *(line for _, line in verdicts), sep="\n")
    return Exit.CLEAN if all(went_well for went_well, _ in verdicts) else Exit.FAILED


if __name__ == "__main__":
    sys.exit(main())
