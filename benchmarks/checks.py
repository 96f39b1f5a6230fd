"""Measures how often a check raises a false alarm, and how often it catches a slowdown in one of 50 benchmarks.

Each check is a real one, on a scratch repository. Outcomes are appended to a file, so the work can be done in parts.
"""

import argparse
import collections
import contextlib
import dataclasses
import json
import os
import random
import runpy
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from scipy.stats import beta

from perfboard.analysis.check.judging import LEAST_CHANGE
from perfboard.config import BUDGET, load_config
from perfboard.detect.two_sample import LOOKS, Move, trimmed_mean_test
from perfboard.exit_status import Exit
from perfboard.runner.check import driver, times

WORK = Path(__file__).parent / "checked" / "work.py"
JOBS = list(runpy.run_path(str(WORK))["JOBS"])
TESTS = """import pytest
import work


@pytest.mark.parametrize("job", work.JOBS)
def test_job(benchmark, job):
    benchmark(work.run, job)
"""
# name: how many checks, the percentage of work that is added, and whether a busy process runs alongside
CASES = {
    "none": (50, 0, False),
    "none-busy": (50, 0, True),
    "10%": (40, 10, False),
    "5%": (40, 5, False),
}
BUSY = "import zlib, os\nwhile True: sorted(zlib.compress(os.urandom(1 << 20)))"
Outcome = dict[str, Any]


def git(folder: Path, *arguments: str) -> None:
    command = ["git", "-c", "user.name=perfboard", "-c", "user.email=", *arguments]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


@contextlib.contextmanager
def repository(is_busy: bool) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder = Path(name)
        shutil.copy(WORK, folder)
        (folder / "test_work.py").write_text(TESTS)
        git(folder, "init", "--initial-branch=main")
        git(folder, "add", ".")
        git(folder, "commit", "-m", "Base")
        if is_busy:
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", BUSY])).kill)
        yield folder


def propose(folder: Path, job: str, percent: int) -> None:
    """Commits a change that makes one job slower by `percent`, in steps of 5. With 0, the file still changes."""
    git(folder, "checkout", "-B", "proposal", "main")
    (folder / "work.py").write_text(WORK.read_text().replace("MORE = {}", f"MORE = {{{job!r}: {percent // 5}}}"))
    git(folder, "commit", "-am", "Proposal")


def one_check(folder: Path, job: str, budget: float) -> Outcome:
    made: list[times.Trials] = []

    def keeping(*given: Any, make: Any = times.Trials, **named: Any) -> times.Trials:
        made.append(make(*given, **named))
        return made[-1]

    with mock.patch.object(times, "Trials", keeping):
        check = driver.run_check(dataclasses.replace(load_config(folder), budget=budget), driver.CheckRequest("main"))
    assert len(check.comparison.rows) == len(JOBS), check
    return {
        "job": job,
        "slower": [measure.benchmark.partition("[")[2][:-1] for measure in check.comparison.rows if measure.fails]
        + ["status 3"] * (check.status is Exit.FAILED or any(entry.blocks for entry in check.comparison.events)),
        "verdicts": collections.Counter(str(measure.word) for measure in check.comparison.rows),
        "seconds": check.seconds,
        "shifts": {trial.series.benchmark: trial.log_ratios for trial in made[0].trials.values()},
    }


def pytest_benchmark(folder: Path, job: str, seconds: float) -> Outcome:
    """Saves a run of the base, then compares the head with it, as its manual says. It gets a check's time."""
    began, shared = time.monotonic(), ["-q", f"--benchmark-max-time={seconds / len(JOBS) / 2}"]
    for branch, flags in ("main", "--benchmark-autosave"), ("proposal", "--benchmark-compare"):
        git(folder, "checkout", branch)
        limit = ["--benchmark-compare-fail=median:5%"] if branch == "proposal" else []
        command = [sys.executable, "-B", "-m", "pytest", "-p", "pytest_benchmark.plugin", *shared, flags, *limit]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    lines = (line for line in (done.stdout + done.stderr).splitlines() if "Field 'median' has failed" in line)
    slower = sorted({line.partition("[")[2].partition("]")[0] for line in lines})
    assert bool(slower) == bool(done.returncode), done.stdout + done.stderr
    return {"job": job, "slower": slower, "seconds": time.monotonic() - began}


def resampled_alarms(outcomes: list[Outcome], reports: int) -> int:
    """Checks made of recorded pairs, drawn with replacement, each going on to the last look if it has to.

    Only the pairs before the first look are drawn: whether there are later ones depends on what those showed.
    """
    pools = collections.defaultdict(list)
    for outcome in outcomes:
        for name, shifts in outcome["shifts"].items():
            pools[name] += shifts[: LOOKS[0]]
    chance = random.Random(0)

    def alarms(pool: list[float]) -> bool:
        shifts = chance.choices(pool, k=LOOKS[-1])
        moves = (trimmed_mean_test(shifts[:count], LEAST_CHANGE, len(pools)).move for count in LOOKS)
        return next((move for move in moves if move is not Move.UNDECIDED), None) is Move.UP

    return sum(any(map(alarms, pools.values())) for _ in range(reports))


def at_most(count: int, of: int) -> str:
    return f"{count} of {of} (under {beta.ppf(0.95, count + 1, of - count) if count < of else 1:.2%} at 95% confidence)"


def report(recorded: list[Outcome], reports: int) -> None:
    for tool in "perfboard", "pytest-benchmark":
        for case, (_, percent, _) in CASES.items():
            if not (found := [o for o in recorded if (o["tool"], o["case"]) == (tool, case)]):
                continue
            false = sum(bool(set(o["slower"]) - ({o["job"]} if percent else set())) for o in found)
            seconds = [o["seconds"] for o in found]
            line = f"{tool}, {case}: false alarms in {at_most(false, len(found))}"
            if percent:
                line += f"; caught in {sum(o['job'] in o['slower'] for o in found)}"
            print(f"{line}; {statistics.median(seconds):.1f} s in the median, {max(seconds):.1f} s at most")
            if tool == "perfboard":
                verdicts = sum((collections.Counter(o["verdicts"]) for o in found), collections.Counter())
                print(f"  verdicts: {dict(verdicts)}")
                if reports and not percent:
                    print(f"  resampled: {at_most(resampled_alarms(found, reports), reports)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES).replace("%", "%%"))
    parser.add_argument("--record", type=Path, default=Path(".perfboard/checks.jsonl"))
    parser.add_argument("--checks", type=int, help="of each case, in place of the usual numbers")
    parser.add_argument("--peer-checks", type=int, default=10, help="of each case, with pytest-benchmark alone")
    parser.add_argument("--budget", type=float, default=BUDGET, help="of a check, in seconds")
    parser.add_argument("--resamples", type=int, default=5000)
    arguments = parser.parse_args()
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # as in a project that has no other plugin
    arguments.record.parent.mkdir(parents=True, exist_ok=True)
    arguments.record.touch()
    recorded = [json.loads(line) for line in arguments.record.read_text().splitlines()]
    for tool in "perfboard", "pytest-benchmark":
        for case in arguments.cases:
            usual, percent, is_busy = CASES[case]
            wanted = arguments.peer_checks if tool != "perfboard" else arguments.checks or usual
            jobs = random.Random(case).sample(JOBS, len(JOBS))
            with repository(is_busy) as folder:
                for number in range(sum((o["tool"], o["case"]) == (tool, case) for o in recorded), wanted):
                    propose(folder, job := jobs[number % len(jobs)], percent)
                    if tool == "perfboard":
                        outcome = one_check(folder, job, arguments.budget)
                    else:
                        ours = (o["seconds"] for o in recorded if (o["tool"], o["case"]) == ("perfboard", case))
                        outcome = pytest_benchmark(folder, job, statistics.median(ours))
                    recorded.append({"tool": tool, "case": case, **outcome})
                    with arguments.record.open("a") as file:
                        print(json.dumps(recorded[-1]), file=file)
    report(recorded, arguments.resamples)


if __name__ == "__main__":
    main()
