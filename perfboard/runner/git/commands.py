"""Runs git commands, and answers simple questions about a repository.

`run_git` and `try_git` run git as the user would. `run_isolated`, `isolated_git` and `git_list` switch off the user's
hooks and prompts, and are for work on other commits.
"""

import contextlib
import os
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from perfboard.runner.errors import GitError
from perfboard.runner.secrets.variables import for_git, without_secrets

ANCESTORS = 250  # how many ancestors a run records; on most projects, enough to reach the previous night's commit
BRANCH_PREFIXES = "refs/heads/", "refs/remotes/origin/"  # a CI job may have only origin's copy of a branch
# git sets these for a hook. Inherited, they would point every command at the user's checkout.
_REPOSITORY_VARIABLES = "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR"
_WORKTREES = threading.Lock()  # git fails on a worktree that another thread has half made or half removed


def run_git(
    folder: Path,
    *arguments: str,
    stdin: bytes | IO[bytes] = b"",
    settings: Sequence[str] = (),
    environment: Mapping[str, str] | None = None,
) -> bytes:
    """Runs git in `folder` and returns its output. Each of `settings` is NAME=VALUE, for `-c`. Raises GitError."""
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
    """Returns git's output as stripped text, or None if it fails, as it does outside a repository or without git."""
    try:
        return run_git(folder, *arguments).decode(errors="replace").strip()
    except GitError:
        return None


def run_isolated(
    folder: Path, *arguments: str, stdin: bytes = b"", variables: Mapping[str, str] | None = None
) -> bytes:
    """Runs git without the user's hooks, prompts, or variables that name a repository. Raises GitError."""
    environment = isolated_environment() | for_git() | {"GIT_TERMINAL_PROMPT": "0", **(variables or {})}
    return run_git(folder, *arguments, stdin=stdin, settings=[f"core.hooksPath={os.devnull}"], environment=environment)


def isolated_environment() -> dict[str, str]:
    """Returns the environment for a process in another commit's worktree.

    It lacks perfboard's secrets, and the variables that would point git at the user's checkout.
    """
    return {name: value for name, value in without_secrets().items() if name not in _REPOSITORY_VARIABLES}


def isolated_git(folder: Path, *arguments: str, variables: Mapping[str, str] | None = None) -> str:
    """Returns the output of `run_isolated`, decoded as file names are."""
    return os.fsdecode(run_isolated(folder, *arguments, variables=variables)).removesuffix("\n")


def git_list(folder: Path, command: str, *arguments: str) -> list[str]:
    """Returns the entries that a git command lists. The command must take `-z`. Raises GitError."""
    return [name for name in isolated_git(folder, command, "-z", *arguments).split("\0") if name]


def repository_root(folder: Path) -> Path:
    return Path(isolated_git(folder, "rev-parse", "--show-toplevel")).resolve()


def changed_since(top: Path, commit: str) -> list[str]:
    """Returns the files in which the checkout differs from a commit, including untracked ones."""
    changed = git_list(top, "diff", "--name-only", "--no-renames", commit, "--")
    return changed + git_list(top, "ls-files", "--others", "--exclude-standard")


def submodules(top: Path, commit: str) -> Iterator[tuple[str, str]]:
    """Yields the path of each of a commit's submodules, and the commit that the submodule is at."""
    for entry in git_list(top, "ls-tree", "-r", commit):
        about, _, path = entry.partition("\t")
        _, kind, sha = about.split()
        if kind == "commit":
            yield path, sha


def shallow_boundary(folder: Path) -> list[str]:
    """Returns the commits whose parents a shallow clone lacks."""
    path = folder / (try_git(folder, "rev-parse", "--git-path", "shallow") or "")
    return path.read_text().split() if path.is_file() else []


def resolve(folder: Path, name: str) -> str | None:
    """Returns the full hash of the commit that a name refers to, or None."""
    return try_git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")


def rev_list(folder: Path, *selection: str) -> list[str]:
    """Returns the hashes that `git rev-list` selects, or none if it fails."""
    return (try_git(folder, "rev-list", *selection, "--") or "").split()


def first_parents(folder: Path, branch: str) -> list[str]:
    """Returns the latest first-parent commits of the local branch, or else of origin's, newest first."""
    lines = (rev_list(folder, "--first-parent", f"-n{ANCESTORS}", prefix + branch) for prefix in BRANCH_PREFIXES)
    return next(filter(None, lines), [])
