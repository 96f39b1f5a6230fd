"""Measures the time and memory of `perfboard import`, for a long history and then for one more night."""

import dataclasses
import json
import math
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import dashboard_store as generated
from benchmarks.stress.children import Child
from benchmarks.stress.findings import Findings
from perfboard.results.runfile import to_document

SERIES = 5000
COMMITS_A_TABLE = 50
LEAST_RATE, LONGEST_NIGHT = 50_000, 15.0  # points a second, and seconds
LINEAR = 1.25  # the most that the cost of a point may grow, for the noise of timing
BOUNDED = 1.25  # and the memory that storing takes


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float  # the peak of resident memory

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s ({self.cpu_seconds:.1f} s of CPU), {self.megabytes:.0f} MB"


def scale(folder: Path, findings: Findings, millions: list[float], forms: list[str]) -> None:
    for form in forms:
        costs = [_history(folder / f"{form}-{size:g}", findings, form, size) for size in millions]
        growth = millions[-1] / millions[0]
        (stored, whole), (stored_later, whole_later) = costs[0], costs[-1]
        if growth > 1:
            ratios = [later / first for first, later in zip(whole, whole_later, strict=True)]
            findings.say(
                f"{form}, {growth:g} times the points: {ratios[1]:.1f} times the CPU, {ratios[2]:.1f} the memory"
            )
            findings.require(max(ratios[1:]) <= LINEAR * growth, f"{form}: the cost grows faster than the points")
            findings.require(stored_later.megabytes <= BOUNDED * stored.megabytes, f"{form}: storing's memory grows")


def _history(folder: Path, findings: Findings, form: str, millions: float) -> tuple[Cost, Cost]:
    commits = round(millions * 1e6 / SERIES)
    folder.mkdir(parents=True)
    # In a child, since a process counts the peak memory of the one that started it as its own.
    with Child(folder, lambda: _generate(FORMS[form], commits)) as child:
        child.until(lambda: False, patience=math.inf)
        findings.require(child.wait().is_clean, f"{form}: no history was made: {child.wait().errors}")
    stored, whole = _imported(folder, "history", findings)
    points, about = commits * SERIES, f"{form}, {millions:g} million points"
    findings.say(f"{about}: stored in {stored}: {points / stored.seconds:,.0f} a second")
    findings.say(f"{about}: with the first analysis {whole}: {points / whole.seconds:,.0f} a second")
    findings.require(points / stored.seconds >= LEAST_RATE, f"{about}: fewer than {LEAST_RATE:,} a second")
    for number, night in enumerate(("a night", "a night that slows every benchmark"), commits):
        _, cost = _imported(folder, f"night-{number}", findings)
        findings.say(f"{about}: {night}, with its alerts: {cost}")
        findings.require(cost.seconds < LONGEST_NIGHT, f"{about}: {night} takes over {LONGEST_NIGHT:g} s")
    shutil.rmtree(folder)
    return stored, whole


def _generate(form, commits: int) -> None:
    write, values = form(commits + 2)
    values["time"][:, -1] *= np.linspace(1.2, 2, len(values["time"]))
    pieces = [("history", range(n, min(n + COMMITS_A_TABLE, commits))) for n in range(0, commits, COMMITS_A_TABLE)]
    for name, numbers in *pieces, *((f"night-{n}", range(n, n + 1)) for n in (commits, commits + 1)):
        Path(name).mkdir(exist_ok=True)
        write(Path(name), values, numbers)


def _imported(folder: Path, name: str, findings: Findings) -> tuple[Cost, Cost]:
    """Runs an import, and returns its cost until it says that all is stored, and until it ends."""
    command = [sys.executable, "-m", "perfboard", "import", name, "--db", "results.db", "--project", generated.PROJECT]
    started = time.monotonic()
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        said = process.stdout.readline()
        ticks = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        status = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
        cpu, peak = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), int(status["VmHWM"].split()[0]) / 1024
        stored = Cost(time.monotonic() - started, cpu, peak)
        rest = process.stdout.read()
        _, code, usage = os.wait4(process.pid, 0)
    findings.require(code == 0 and " stored" in said and "alerts of" in rest, f"importing {name}: {said}{rest}")
    return stored, Cost(time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def _tables(commits: int):
    """Returns a writer of CSV tables and their values. Every series is a noisy time, and each row is one point."""

    def write(folder: Path, values: dict[str, np.ndarray], numbers: range) -> None:
        with (folder / f"{numbers.start:06}.csv").open("w") as file:
            file.write("commit,date,benchmark,metric,value,unit\n")
            for number in numbers:
                start = f"{generated.sha(number)},{generated.commit_of(number).date.isoformat()}"
                times = enumerate(values["time"][:, number].tolist())
                file.writelines(f"{start},suite_{row % 8}/case_{row},time,{value:.6g},s\n" for row, value in times)

    return write, {"time": generated.values_of(SERIES, commits)["time"].copy()}


def _run_files(commits: int):
    """Returns a writer of run files and their values: three exact metrics a benchmark, and two with nine samples."""
    values = generated.values_of(SERIES // len(generated.METRICS), commits)
    first = generated.run_of(0, {name: matrix[:, 0] for name, matrix in values.items()})
    results = to_document(first)["run"]["results"]

    def write(folder: Path, values: dict[str, np.ndarray], numbers: range) -> None:
        for number in numbers:
            for column, (name, (*_, exact)) in enumerate(generated.METRICS.items()):
                taken = np.outer(values[name][:, number], [] if exact else generated.SAMPLES).tolist()
                for result, value, samples in zip(results, values[name][:, number].tolist(), taken, strict=True):
                    result["metrics"][column] |= {"value": value, "samples": samples}
            commit = generated.commit_of(number)
            document = to_document(dataclasses.replace(first, id=f"run-{number}", commit=commit, results=()))
            document["run"] |= {"results": results, "started": commit.date.isoformat()}
            (folder / f"{number:06}.json").write_text(json.dumps(document))

    return write, values


FORMS = {"csv": _tables, "run-file": _run_files}
