"""Builds a commit with the project's `setup` command, in a virtual environment of its own, and caches the build."""

import contextlib
import itertools
import os
import shlex
import site
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Iterator
from pathlib import Path

from perfboard.results.json import digest
from perfboard.runner.errors import BuildError
from perfboard.runner.git import worktrees
from perfboard.runner.git.commands import isolated_environment
from perfboard.runner.machine import installed_packages
from perfboard.runner.processes import describe_exit, log_tail, process_group
from perfboard.runner.secrets import masked
from perfboard.runner.sides.inventory import Inventory

KEPT_BUILDS = 8
_ENVIRONMENT, _FINISHED = "environment", "finished"  # names in a build's folder; the second marks it complete


@contextlib.contextmanager
def cached_build(inventory: Inventory, commit: str) -> Iterator[Path]:
    """Yields the folder of a commit's build, which is made first if need be. No other process uses it meanwhile.

    The commit's files are at `worktrees.tree_in` of the folder. Raises BuildError if the `setup` command fails.
    """
    from filelock import FileLock, Timeout

    builds = cache_folder("builds")
    layout = len(inventory.top.parts), inventory.project_folder
    key = digest([commit, *layout, inventory.config.setup, sys.executable, installed_packages()])[:20]
    with contextlib.ExitStack() as stack:
        for copy in itertools.count():  # takes the first copy that is not in use
            folder = builds / f"{key}-{copy}"
            with contextlib.suppress(Timeout):
                stack.enter_context(FileLock(f"{folder}.lock", timeout=0))
                break
        if not (folder / _FINISHED).exists():
            _build(inventory, commit, folder)
        (folder / _FINISHED).touch()
        _discard_the_oldest(inventory.top, builds)
        yield folder


def _build(inventory: Inventory, commit: str, folder: Path) -> None:
    top, tree = inventory.top, worktrees.tree_in(folder, inventory.top)
    worktrees.discard(top, folder)
    with worktrees.discard_on_failure(top, folder):
        folder.mkdir()
        worktrees.check_out(top, commit, tree)
        worktrees.fetch_submodules(tree)
        _make_environment(folder / _ENVIRONMENT)
        _set_up(inventory.config.setup, folder, tree / inventory.project_folder, commit)
        worktrees.unregister(top, tree)


def _discard_the_oldest(top: Path, builds: Path) -> None:
    from filelock import FileLock, Timeout

    for mark in sorted(builds.glob(f"*/{_FINISHED}"), key=_last_used, reverse=True)[KEPT_BUILDS:]:
        with contextlib.suppress(Timeout), FileLock(f"{mark.parent}.lock", timeout=0):
            mark.unlink(missing_ok=True)
            worktrees.discard(top, mark.parent)


def environment_of(folder: Path, root: Path) -> Path:
    """Returns a build's virtual environment: the .venv that `setup` made, as uv and Poetry do, or else perfboard's."""
    return root / ".venv" if python_of(root / ".venv").exists() else folder / _ENVIRONMENT


def python_of(environment: Path) -> Path:
    return environment / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def activation_variables(environment: Path) -> dict[str, str]:
    path = os.pathsep.join([str(python_of(environment).parent), os.environ.get("PATH", "")])
    return {"VIRTUAL_ENV": str(environment), "PATH": path}


def _last_used(mark: Path) -> float:
    try:
        return mark.stat().st_mtime
    except OSError:  # another job has just removed it
        return 0


def cache_folder(name: str) -> Path:
    """Returns a folder of that name in the user's cache, and creates it."""
    from platformdirs import user_cache_path

    cache = Path(os.environ.get("PERFBOARD_CACHE_DIR") or user_cache_path("perfboard"))
    folder = cache.expanduser().resolve() / name
    try:
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise BuildError(f"{name} cannot be kept in {folder}: {error.strerror}; set PERFBOARD_CACHE_DIR") from None
    return folder


def _make_environment(folder: Path) -> None:
    """Creates a virtual environment that sees this Python's packages.

    What is installed in it takes precedence, and the user's own packages are never changed.
    """
    venv.create(folder, symlinks=sys.platform != "win32")
    outer = site.getsitepackages()
    if site.ENABLE_USER_SITE:
        outer.append(site.getusersitepackages())
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    # Named to come last, so that the paths of this environment's own editable installs come first.
    (packages / "~outer.pth").write_text("".join(f"import site; site.addsitedir({path!a})\n" for path in outer))
    python = python_of(folder)
    for name in "pip", "pip3":
        if sys.platform == "win32":
            python.with_name(f"{name}.bat").write_text(f'@"{python}" -m pip %*\n')
        else:
            python.with_name(name).write_text(f'#!/bin/sh\nexec {shlex.quote(str(python))} -m pip "$@"\n')
            python.with_name(name).chmod(0o755)


def _set_up(command: str, folder: Path, root: Path, commit: str) -> None:
    if not root.is_dir():
        raise BuildError(f"the project's folder does not exist at {commit[:8]}")
    environment = isolated_environment() | activation_variables(folder / _ENVIRONMENT) | {"PERFBOARD_COMMIT": commit}
    with (folder / "log").open("w+", errors="replace") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        with process_group(command, shell=True, cwd=root, env=environment, **streams) as process:
            status = process.wait()
        if status:
            log.seek(0)
            tail = log_tail(masked(log.read()))
            raise BuildError(f"the set-up command {describe_exit(status)} at {commit[:8]}:\n{tail}".rstrip(":\n"))
