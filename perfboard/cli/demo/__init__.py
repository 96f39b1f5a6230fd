"""Builds the demo: a scratch git repository whose commits change the cart and the small model in `project/`.

Most of the commits are harmless. What the others cost is not written down here, but found by measuring each.
"""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from perfboard.config import load_config
from perfboard.errors import MeasurementError, PerfboardError
from perfboard.results import Status
from perfboard.results.run import Run
from perfboard.runner.sessions.journal import Progress
from perfboard.runner.sessions.measure import run_suites

PROJECT = "perfboard-demo"
PLAIN_BENCHMARK = "test_cart.py::test_checkout"  # the one that is not compiled
_TEMPLATE = Path(__file__).parent / "project"


@dataclass(frozen=True)
class DemoCommit:
    """Describes one commit of the demo by its subject and its edits."""

    subject: str
    edits: tuple[tuple[str, str, str], ...] = ()  # file, old text, new text


def _model_edit(subject: str, old: str, new: str) -> DemoCommit:
    return DemoCommit(subject, (("model.py", old, new),))


COMMITS = (
    DemoCommit("Add the cart, the model and their benchmarks"),
    DemoCommit("Add a README", (("README.md", "", "# A small signal model\n"),)),
    _model_edit("Halve by multiplying", ") / 2", ") * 0.5"),
    _model_edit("Smooth with the previous sample", "x[8:]", "x[3:-5]"),
    _model_edit("Name pack's arguments", "[1, 0], [TILE, 1], [1, 0],", "[1, 0], [TILE, 1], outer_dims_perm=[1, 0],"),
    _model_edit("Switch fusion off to debug the head", '"fuse": True', '"fuse": False'),
    DemoCommit(
        "Tidy up the cart",
        (
            ("cart.py", "    prices = load_prices()\n", ""),
            ("cart.py", "prices[item]", "load_prices()[item]"),
            ("cart.py", "{number:>3}. ", "{number:>3}) "),
        ),
    ),
    _model_edit("Trim the hidden size to 500", "HIDDEN = 512", "HIDDEN = 500"),
    _model_edit("Let reshape work out the channels", "reshape(28, 28, 96)", "reshape(28, 28, -1)"),
    _model_edit('Revert "Switch fusion off to debug the head"', '"fuse": False', '"fuse": True'),
    _model_edit("Describe the stages", "signal model.", "signal model: a filter, a weight layout and an output head."),
    _model_edit("Add the bias from the left", "y.reshape(28, 28, -1) + bias", "bias + y.reshape(28, 28, -1)"),
)


def measure(folder: Path, on_progress: Callable[[Progress], None]) -> Iterator[Run]:
    """Makes the repository anew in `folder`, and measures each commit as it is made."""
    for number in make_commits(folder):

        def overall(now: Progress, number: int = number) -> None:
            on_progress(Progress(number * now.total + now.done, len(COMMITS) * now.total, now.benchmark))

        run, _ = run_suites(load_config(folder), on_progress=overall)
        if failed := run.with_status(Status.FAILED):
            raise MeasurementError(f"{failed[0].benchmark} failed: {failed[0].reason}")
        yield run


def make_commits(folder: Path) -> Iterator[int]:
    """Makes the repository anew in `folder`, and yields each commit's index while that commit is checked out."""
    if folder.exists():
        if any(folder.iterdir()) and not _is_demo_folder(folder):
            raise PerfboardError(f"{folder} is in the way of the demo; move it")
        shutil.rmtree(folder)
    shutil.copytree(_TEMPLATE, folder, ignore=shutil.ignore_patterns("__pycache__"), copy_function=shutil.copyfile)
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    _git(folder, today, "init")
    _git(folder, today, "symbolic-ref", "HEAD", "refs/heads/main")
    for number, step in enumerate(COMMITS):
        for name, old, new in step.edits:
            path = folder / name
            text = path.read_text() if path.exists() else ""
            assert old in text, (name, old)
            path.write_text(text.replace(old, new, 1))
        # Python trusts cached bytecode while a file's size and second of change stay the same.
        for cache in folder.glob("**/__pycache__"):
            shutil.rmtree(cache)
        date = today - timedelta(days=len(COMMITS) - number)
        _git(folder, date, "add", "--", *(path.name for path in folder.iterdir() if path.is_file()))
        _git(folder, date, "commit", "-m", step.subject)
        yield number


def _is_demo_folder(folder: Path) -> bool:
    return (folder / "pyproject.toml").is_file() and load_config(folder).project == PROJECT


def _git(folder: Path, date: datetime, *arguments: str) -> None:
    """Runs git without the user's settings, which could sign commits, run hooks or point at another repository."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    for role in "AUTHOR", "COMMITTER":
        environment |= {
            f"GIT_{role}_NAME": "perfboard demo",
            f"GIT_{role}_EMAIL": "",
            f"GIT_{role}_DATE": date.isoformat(),
        }
    try:
        subprocess.run(["git", *arguments], cwd=folder, env=environment, check=True, capture_output=True, text=True)
    except FileNotFoundError:
        raise PerfboardError("the demo needs git, which is not on the PATH") from None
    except subprocess.CalledProcessError as error:
        raise PerfboardError(f"git {arguments[0]} failed in {folder}: {error.stderr.strip()}") from None
