"""Defines `Side`, and prepares the user's checkout or another commit as one.

A *side* is one version of the project that is ready to run benchmarks. A prepared one gets caches of its own, and a
copy of runner/boot, which keeps it from importing the checkout's code. Its *overlay* is the files, such as newer
benchmarks, that are copied from the checkout over its own.
"""

import contextlib
import dataclasses
import importlib.util
import json
import os
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from perfboard.config import Config
from perfboard.errors import PerfboardError
from perfboard.runner.errors import BuildError
from perfboard.runner.git import worktrees
from perfboard.runner.git.checkout import Checkout, read_checkout
from perfboard.runner.git.commands import isolated_environment, isolated_git
from perfboard.runner.project.node_ids import file_of, with_file
from perfboard.runner.secrets.variables import without_secrets
from perfboard.runner.sides import builds, ignored_files
from perfboard.runner.sides.installed_copies import is_in_site_packages
from perfboard.runner.sides.inventory import Inventory
from perfboard.runner.sides.overlay import Overlay, OverlayFiles

_BOOT = Path(__file__).parents[1] / "boot"
# The top-level modules through which Python and pytest enter the boot package on a side. Other releases of perfboard
# know a side by the second one's name.
_ENTRY_MODULES = {
    "sitecustomize.py": "from perfboard_boot import startup\n\nstartup.install()\n",
    "perfboard_side.py": 'pytest_plugins = ["perfboard_boot.side"]\n',
}
_CACHES = "PERFBOARD_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "COVERAGE_FILE"
# The packages that recording needs. If a side's own Python lacks one, it imports the runner's.
_RECORDING = "perfboard pytest _pytest py pluggy iniconfig packaging pygments pytest_benchmark cpuinfo colorama"


@dataclass(frozen=True)
class Side:
    """Describes one version of the project that is ready to run benchmarks: its files, its Python and its environment.

    `Side(config.root)` is the user's checkout without any isolation, just as they would run it.
    """

    root: Path  # the project's folder on this side
    python: str = sys.executable
    environment: dict[str, str] = field(default_factory=without_secrets)
    arguments: tuple[str, ...] = ()  # added to every pytest command
    checkout: Checkout | None = None  # the commit that its runs are recorded for; None to ask git in `root`
    overlay: Overlay | None = None
    overlay_files: OverlayFiles = field(default_factory=OverlayFiles)  # taken from the user's checkout

    def activate(self) -> "Side":
        """Lays the side's `overlay_files` over its worktree, and returns the side.

        Sides that differ only in `overlay_files` share one worktree, so only one of them can be active at a time.
        """
        if self.overlay:
            self.overlay.apply(self.overlay_files)
        return self

    def pytest_command(self) -> list[str]:
        return [self.python, "-m", "pytest", *self.arguments]

    def seeded_environment(self, hash_seed: int) -> dict[str, str]:
        """Returns the environment with PYTHONHASHSEED set to `hash_seed`, unless the user has set a number."""
        is_fixed = self.environment.get("PYTHONHASHSEED", "").isdigit()
        return self.environment if is_fixed else self.environment | {"PYTHONHASHSEED": str(hash_seed)}

    def path_of(self, path: str, config: Config) -> str:
        """Translates a path or pytest id of the user's checkout to this side.

        One outside the project is only made absolute.
        """
        absolute = Path(os.path.abspath(file_of(path)))
        for spelling in absolute, absolute.resolve():
            if spelling.is_relative_to(config.root) and not is_in_site_packages(spelling.relative_to(config.root)):
                return with_file(path, self.root / spelling.relative_to(config.root))
        return with_file(path, absolute)

    def pytest_argument(self, path: str) -> str:
        """Returns a path on this side relative to its root.

        pytest refuses a path with a square bracket in it, which the folders above the root may have.
        """
        file = Path(file_of(path))
        if not file.is_relative_to(self.root):
            return path
        return with_file(path, os.path.join(".", file.relative_to(self.root)))

    def with_variables(self, **variables: str) -> "Side":
        return dataclasses.replace(self, environment=self.environment | variables)


@contextlib.contextmanager
def checkout_side(inventory: Inventory) -> Iterator[Side]:
    """Yields the user's checkout with its local edits, isolated in the same way as a `commit_side`.

    Nothing is written to the checkout. With a `setup` command, a snapshot of it is built elsewhere.
    """
    config, top = inventory.config, inventory.top
    checkout = read_checkout(config.root, config.branch)
    if config.setup:
        with commit_side(inventory, worktrees.snapshot(top)) as side:
            yield dataclasses.replace(side, checkout=checkout)
        return
    with worktrees.scratch_folder(top) as folder:
        environment = isolated_environment() | _isolation_variables(inventory, top, folder)
        yield Side(config.root, sys.executable, environment, _arguments(folder), checkout)


@contextlib.contextmanager
def commit_side(inventory: Inventory, commit: str, python: str | None = None) -> Iterator[Side]:
    """Yields a commit as a side outside the user's checkout. Raises BuildError if it cannot be prepared.

    `python` is an interpreter that has the commit installed already. If it is given, the `setup` command is not run.
    """
    config, top, project_folder = inventory.config, inventory.top, inventory.project_folder
    commit = isolated_git(top, "rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}")
    with contextlib.ExitStack() as stack:
        home = folder = stack.enter_context(worktrees.scratch_folder(top))
        variables, installed_in = {}, ""
        if config.setup and not python:
            home = stack.enter_context(builds.cached_build(inventory, commit))
            environment = builds.environment_of(home, worktrees.tree_in(home, top) / project_folder)
            python, variables = str(builds.python_of(environment)), builds.activation_variables(environment)
            installed_in = str(environment)
        else:
            if python:
                python = _find_python(python)
                variables = {"PATH": os.pathsep.join([os.path.dirname(python), os.environ.get("PATH", "")])}
                installed_in = top.anchor
            worktrees.check_out(top, commit, worktrees.tree_in(home, top))
        tree = worktrees.tree_in(home, top)
        root = tree / project_folder
        if not root.is_dir():
            raise BuildError(f"the project's folder does not exist at {commit[:8]}")
        overlay = Overlay(top, tree, home / "overlay")
        overlay.apply(OverlayFiles())
        if not python:
            ignored_files.share_likely_inputs(inventory, commit, tree)
        variables |= _isolation_variables(inventory, tree, folder, installed_in)
        checkout = read_checkout(config.root, config.branch, commit)
        variables = isolated_environment() | variables | {"PERFBOARD_COMMIT": commit, "PWD": str(root)}
        yield Side(root, python or sys.executable, variables, _arguments(folder), checkout, overlay)


def _arguments(folder: Path) -> tuple[str, ...]:
    return "-p", "perfboard_side", f"--benchmark-storage={folder / 'storage'}"


def _find_python(python: str) -> str:
    """Returns the absolute path of a Python, which is given as a program or as a virtual environment.

    Links are not resolved, since a virtual environment's Python is a link to another Python.
    """
    found = shutil.which(builds.python_of(Path(python)) if os.path.isdir(python) else python)
    if found is None:
        raise PerfboardError(f"there is no Python at {python}")
    return os.path.abspath(found)


def copy_boot_package(folder: Path) -> None:
    """Copies runner/boot into `folder`, from which a subprocess can then import it as `perfboard_boot`."""
    shutil.copytree(_BOOT, folder / "perfboard_boot", ignore=shutil.ignore_patterns("__pycache__"))


def _isolation_variables(inventory: Inventory, tree: Path, folder: Path, installed_in: str = "") -> dict[str, str]:
    """Returns the variables that isolate the side whose files are at `tree`, and copies the boot code to `folder`.

    Packages that are installed under `installed_in` outrank the sources of the same name.
    """
    boot = folder / "boot"
    copy_boot_package(boot)
    for name, source in _ENTRY_MODULES.items():
        (boot / name).write_text(source)
    plan = {
        "checkout": str(inventory.top),
        "tree": str(tree),
        "scratch": str(folder),
        "installed_in": installed_in,
        "copies": {copy.name: str(tree / copy.source) for copy in inventory.copies if copy.source},
        "fallbacks": dict(_recording_modules()),
    }
    path = os.pathsep.join(filter(None, (str(boot), os.environ.get("PYTHONPATH"))))
    caches = {name: str(folder / name.lower()) for name in _CACHES}
    return {"PERFBOARD_SIDE": json.dumps(plan), "PYTHONPATH": path, "PYTHONPYCACHEPREFIX": "", **caches}


def _recording_modules() -> Iterator[tuple[str, str]]:
    """Yields the name of each package that recording needs, and the folder from which this process imports it."""
    for spec in filter(None, map(importlib.util.find_spec, _RECORDING.split())):
        folder = Path(spec.origin or "").parent
        yield spec.name, str(folder.parent if spec.submodule_search_locations else folder)
