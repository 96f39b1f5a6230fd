"""Checks other commits out in temporary git worktrees, which are removed however this process ends."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from perfboard.runner.errors import GitError
from perfboard.runner.git.commands import git_list, isolated_environment, isolated_git, submodules

_PREFIX, _LOCK, _TREE, _PADDING = "perfboard-side-", "in-use", "tree", "_"
# This script removes a worktree if its standard input closes unwritten, as it does when its parent dies by `kill -9`.
_WATCHDOG = """
import sys
if not sys.stdin.read():
    import shutil, subprocess, time
    for _ in range(3):
        shutil.rmtree(sys.argv[1], ignore_errors=True)
        subprocess.run(["git", "worktree", "remove", "--force", "--force", sys.argv[2]])
        time.sleep(1)  # for the processes that were still writing there
"""


def tree_in(folder: Path, top: Path) -> Path:
    """Returns the path of the worktree in a scratch or build folder, padded to the depth of the checkout at `top`.

    Resolving a path takes function calls for each of its folders, so another depth would change a count of calls.
    """
    return folder.joinpath(*[_PADDING] * (len(top.parts) - len(folder.parts) - 1), _TREE)


@contextlib.contextmanager
def scratch_folder(top: Path) -> Iterator[Path]:
    """Yields a temporary folder, and removes it afterwards together with any worktree at `tree_in`."""
    from filelock import FileLock

    _remove_abandoned(top)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
    with discard_on_failure(top, folder):
        with FileLock(folder / _LOCK):
            yield folder
        discard(top, folder)


@contextlib.contextmanager
def discard_on_failure(top: Path, folder: Path) -> Iterator[None]:
    """Discards the folder if the block raises, or if this process is killed inside it."""
    command = [sys.executable, "-I", "-S", "-c", _WATCHDOG, str(folder), str(tree_in(folder, top))]
    watchdog = subprocess.Popen(
        command,
        cwd=top,
        env=isolated_environment(),
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield
    except BaseException:
        discard(top, folder)
        watchdog.communicate(b"done")  # not in a `finally`: after a second Ctrl-C, the watchdog takes over
        raise
    watchdog.communicate(b"done")


def discard(top: Path, folder: Path) -> None:
    """Removes a folder, and makes git forget the worktree in it."""
    shutil.rmtree(folder, ignore_errors=True)
    with contextlib.suppress(GitError):  # there was no worktree. `git worktree prune` could remove the user's too
        isolated_git(top, "worktree", "remove", "--force", "--force", str(tree_in(folder, top)))


def _remove_abandoned(top: Path) -> None:
    """Removes the scratch worktrees that no process holds. These remain if the watchdog died too, as in a power cut."""
    from filelock import FileLock

    for line in isolated_git(top, "worktree", "list", "--porcelain").splitlines():
        tree = Path(line.removeprefix("worktree "))
        folder = next((folder for folder in tree.parents if folder.name != _PADDING), tree)
        if line.startswith("worktree ") and tree.name == _TREE and folder.name.startswith(_PREFIX):
            with contextlib.suppress(OSError), FileLock(folder / _LOCK, timeout=0):  # a time-out is an OSError
                discard(top, folder)
                with contextlib.suppress(GitError):  # if it was made for a checkout of another depth
                    isolated_git(top, "worktree", "remove", "--force", "--force", str(tree))


def check_out(top: Path, commit: str, tree: Path) -> None:
    """Makes a worktree of the commit at `tree`, with its submodules."""
    isolated_git(top, "worktree", "add", "--quiet", "--force", "--detach", str(tree), commit)
    _check_out_submodules(top, tree)


def _check_out_submodules(source: Path, tree: Path) -> None:
    """Clones each submodule from the user's copy, which needs no network, or fetches it if that lacks the commit.

    A submodule that the user has not checked out is left empty.
    """
    for path, commit in _submodules_in(tree):
        if (source / path).is_dir() and not (source / path / ".git").exists():
            continue
        try:
            isolated_git(source / path, "cat-file", "-e", commit)
        except GitError:
            _fetch_submodule(tree, path)
        else:
            isolated_git(tree, "clone", "--quiet", "--shared", "--no-checkout", "--", str(source / path), path)
            isolated_git(tree / path, "checkout", "--quiet", "--detach", commit)
            _check_out_submodules(source / path, tree / path)


def fetch_submodules(tree: Path) -> None:
    """Fetches the submodules that `check_out` left empty."""
    for path, _ in _submodules_in(tree):
        if not (tree / path / ".git").exists():
            _fetch_submodule(tree, path)


def _submodules_in(tree: Path) -> list[tuple[str, str]]:
    return list(submodules(tree, "HEAD")) if (tree / ".gitmodules").exists() else []


def _fetch_submodule(tree: Path, path: str) -> None:
    isolated_git(tree, "submodule", "update", "--quiet", "--init", "--recursive", "--", path)


def unregister(top: Path, tree: Path) -> None:
    """Makes git forget a worktree, and keeps its files."""
    aside = tree.with_name("aside")
    tree.rename(aside)
    isolated_git(top, "worktree", "remove", "--force", "--force", str(tree))
    (aside / ".git").unlink()
    aside.rename(tree)


def snapshot(top: Path) -> str:
    """Returns a commit that holds the checkout as it stands, including untracked files.

    That is HEAD if nothing is edited, and otherwise a new commit on no branch. The user's index is not touched.
    """
    with tempfile.TemporaryDirectory(prefix="perfboard-") as folder:
        index = {"GIT_INDEX_FILE": str(Path(folder, "index"))}
        shutil.copy2(top / isolated_git(top, "rev-parse", "--git-path", "index"), index["GIT_INDEX_FILE"])
        environments = git_list(top, "ls-files", "--others", "--exclude-standard", "--", ":(glob)*/**/pyvenv.cfg")
        left_out = [
            ":(exclude,glob)**/__pycache__/**",
            *(f":(exclude,literal){os.path.dirname(m)}" for m in environments),
        ]
        isolated_git(top, "add", "--all", "--", ".", *left_out, variables=index)
        tree = isolated_git(top, "write-tree", variables=index)
    if tree == isolated_git(top, "rev-parse", "HEAD^{tree}"):
        return isolated_git(top, "rev-parse", "HEAD")
    # The same edits give the same hash, so their build is cached.
    fields = {"NAME": "perfboard", "EMAIL": "", "DATE": isolated_git(top, "log", "-1", "--format=%cI", "HEAD", "--")}
    identity = {f"GIT_{role}_{name}": value for role in ("AUTHOR", "COMMITTER") for name, value in fields.items()}
    return isolated_git(
        top, "commit-tree", "--no-gpg-sign", "-p", "HEAD", "-m", "Local edits", tree, variables=identity
    )
