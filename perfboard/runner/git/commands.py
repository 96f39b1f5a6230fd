"""Runs git commands."""

import contextlib
import os
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from perfboard.runner.errors import GitError
from perfboard.runner.secrets.variables import for_git, without_secrets

ANCESTORS = 250  # enough to link one nightly to the last on most projects
BRANCH_PREFIXES = "refs/heads/", "refs/remotes/origin/"  # a CI job may have only the second
# A git hook gets these, and they would point every command at the user's checkout.
_REPOSITORY_VARIABLES = "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR"
_WORKTREES = threading.Lock()  # git fails on a worktree that another thread has half made or half removed


def run_git(
    folder: Path,
    *arguments: str,
    stdin: bytes | IO[bytes] = b"",
    settings: Sequence[str] = (),
    environment: Mapping[str, str] | None = None,
) -> bytes:
    """The command's output. Each of `settings` is NAME=VALUE. Raises GitError."""
    command = ["git", *(word for setting in settings for word in ("-c", setting)), *arguments]
    data, stream = (stdin, None) if isinstance(stdin, bytes) else (None, stdin)
    try:
        with _WORKTREES if arguments[0] == "worktree" else contextlib.nullcontext():
            done = subprocess.run(command, cwd=folder, env=environment, input=data, stdin=stream, capture_output=True)
    except OSError as error:
        raise GitError(f"git cannot be run: {error.strerror}", str(error.strerror)) from None
    if done.returncode:
        stderr = done.stderr.decode(errors="replace").strip()
        raise GitError(f"git {arguments[0]} failed: {stderr}", stderr)
    return done.stdout


def try_git(folder: Path, *arguments: str) -> str | None:
    """The command's output; None if it fails, as it does outside a repository or without git."""
    try:
        return run_git(folder, *arguments).decode(errors="replace").strip()
    except GitError:
        return None


def run_isolated(
    folder: Path, *arguments: str, stdin: bytes = b"", variables: Mapping[str, str] | None = None
) -> bytes:
    """Without the user's hooks, prompts, or variables that name a repository. Raises GitError."""
    environment = isolated_environment() | for_git() | {"GIT_TERMINAL_PROMPT": "0", **(variables or {})}
    return run_git(folder, *arguments, stdin=stdin, settings=[f"core.hooksPath={os.devnull}"], environment=environment)


def isolated_environment() -> dict[str, str]:
    """For whatever runs in another commit's worktree."""
    return {name: value for name, value in without_secrets().items() if name not in _REPOSITORY_VARIABLES}


def isolated_git(folder: Path, *arguments: str, variables: Mapping[str, str] | None = None) -> str:
    """`run_isolated`, as text that is decoded like a path."""
    return os.fsdecode(run_isolated(folder, *arguments, variables=variables)).removesuffix("\n")


def git_list(folder: Path, command: str, *arguments: str) -> list[str]:
    """The entries of a command that takes -z."""
    return [name for name in isolated_git(folder, command, "-z", *arguments).split("\0") if name]


def repository_root(folder: Path) -> Path:
    return Path(isolated_git(folder, "rev-parse", "--show-toplevel")).resolve()


def changed_since(top: Path, commit: str) -> list[str]:
    """The files in which the checkout differs from the commit, with those that are not tracked."""
    changed = git_list(top, "diff", "--name-only", "--no-renames", commit, "--")
    return changed + git_list(top, "ls-files", "--others", "--exclude-standard")


def submodules(top: Path, commit: str) -> Iterator[tuple[str, str]]:
    """The path of each, and the commit that it is at."""
    for entry in git_list(top, "ls-tree", "-r", commit):
        about, _, path = entry.partition("\t")
        _, kind, sha = about.split()
        if kind == "commit":
            yield path, sha


def shallow_boundary(folder: Path) -> list[str]:
    """The commits whose parents a shallow clone lacks."""
    path = folder / (try_git(folder, "rev-parse", "--git-path", "shallow") or "")
    return path.read_text().split() if path.is_file() else []


def resolve(folder: Path, name: str) -> str | None:
    return try_git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")


def rev_list(folder: Path, *selection: str) -> list[str]:
    """The hashes that it selects; none if it fails."""
    return (try_git(folder, "rev-list", *selection, "--") or "").split()


def first_parents(folder: Path, branch: str) -> list[str]:
    """The newest hashes along a branch: the local one, else origin's."""
    lines = (rev_list(folder, "--first-parent", f"-n{ANCESTORS}", prefix + branch) for prefix in BRANCH_PREFIXES)
    return next(filter(None, lines), [])
