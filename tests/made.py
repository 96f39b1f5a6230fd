"""Runs, commits and repositories made for tests."""

import hashlib
import itertools
import subprocess
from datetime import UTC, datetime, timedelta

from perfboard.results import Better, Commit, Machine, Metric, Result, Status
from perfboard.results.run import Run
from perfboard.results.scope import Scope

START = datetime(2026, 1, 1, tzinfo=UTC)
MACHINE = Machine("a CPU", 2, "x86_64", "Linux")
_serial = itertools.count()


def sha(name):
    return hashlib.sha1(str(name).encode()).hexdigest()


def commit(number, parent=None, subject=None):
    """Commit `number` follows `number - 1`, unless another parent is given."""
    parent = number - 1 if parent is None else parent
    parents = (sha(parent),) if parent >= 0 else ()
    return Commit(sha(number), parents, START + timedelta(days=number), "tester", subject or f"commit {number}")


def exact(value, name="dispatches", better=Better.LOWER, gates=True):
    return Metric(name, float(value), "count", better, True, gates)


def timed(seconds):
    return Metric.sampled("time", [seconds * factor for factor in (0.99, 1, 1, 1, 1.01)], "s", Better.LOWER)


def result(*metrics, name="bench", status=Status.OK, **fields):
    return Result(name, status, metrics=metrics, **fields)


def run(at, *results, scope=None, **fields):
    """Makes a run that starts later than the one made before it.

    `at` is a commit, its number or None. `scope` is given in its stored form.
    """
    serial = next(_serial)
    defaults = {"id": sha(f"run {serial}"), "project": "p", "started": START + timedelta(minutes=serial)}
    defaults |= {"machine": MACHINE, "branch": "main", "commit": commit(at) if isinstance(at, int) else at}
    return Run(results=results, scope=Scope.from_entries(scope), **defaults | fields)


def git(folder, *arguments):
    command = ["git", "-c", "user.name=tester", "-c", "user.email=", "-c", "init.defaultBranch=main", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def commit_files(folder, subject, **files):
    """A keyword `a_py` writes a.py."""
    if not (folder / ".git").exists():
        git(folder, "init")
    names = [".".join(name.rsplit("_", 1)) for name in files]
    for name, text in zip(names, files.values(), strict=True):
        (folder / name).write_text(text)
    git(folder, "add", "--", *names)
    git(folder, "commit", "--allow-empty", "-m", subject)
    return git(folder, "rev-parse", "HEAD")
