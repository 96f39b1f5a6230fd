"""Turns the commits, ranges and branches that users name into lists of hashes, oldest first."""

from collections.abc import Collection, Sequence
from pathlib import Path

from perfboard.config import Config
from perfboard.errors import PerfboardError
from perfboard.runner.git.checkout import USUAL_BRANCHES, read_checkout
from perfboard.runner.git.commands import resolve, rev_list, try_git


def is_shallow(root: Path) -> bool:
    return try_git(root, "rev-parse", "--is-shallow-repository") == "true"


def commit_named(root: Path, name: str) -> str:
    """Returns the hash of a commit that the user has named. Raises PerfboardError if there is none."""
    if sha := resolve(root, name):
        return sha
    if try_git(root, "rev-parse", "--git-dir") is None:
        raise PerfboardError(f"{name} cannot be a commit, because {root} is not in a git repository")
    raise PerfboardError(f"{name} is not a commit of this repository{shallow_clone_hint(root)}")


def shallow_clone_hint(root: Path) -> str:
    """Returns advice to append to a message about a missing commit. It is empty unless the clone is shallow."""
    return "; the clone is shallow, which `git fetch --unshallow` mends" if is_shallow(root) else ""


def names_commits(root: Path, text: str) -> bool:
    """Returns whether a command's argument is a commit or is meant as a range, rather than a path."""
    ends = text.replace("...", "..").split("..")
    return any(resolve(root, end) for end in ends if end) and len(ends) <= 2


def commits_in_range(root: Path, text: str) -> list[str]:
    """Returns the first-parent commits of a range `A..B`. As in git, B is included and A is not."""
    if "..." in text:
        raise PerfboardError(f"write a range with two dots, as in {text.replace('...', '..')}")
    first, last = (commit_named(root, end or "HEAD") for end in text.split("..", 1))
    found = rev_list(root, "--first-parent", "--reverse", f"{first}..{last}")
    if is_shallow(root) and try_git(root, "merge-base", first, last) is None:
        raise PerfboardError(f"the commits of {text} are not all here{shallow_clone_hint(root)}")
    if not found:
        raise PerfboardError(f"{text} has no commits; the older end comes first, and is not included")
    return found


def ancestry_path(root: Path, one: str, other: str) -> list[str]:
    """Returns a chain of commits from the older of two to the newer, including both.

    At a merge it follows the first parent that descends from the older commit.
    """
    if one == other:
        raise PerfboardError(f"both ends are {one[:8]}; give a commit from before the change and one from after it")
    for old, new in (one, other), (other, one):
        if listed := try_git(root, "rev-list", "--ancestry-path", "--parents", f"{old}..{new}", "--"):
            parents = {sha: its_parents for sha, *its_parents in map(str.split, listed.splitlines())}
            path = [new]
            while path[-1] != old:
                path.append(next(sha for sha in parents[path[-1]] if sha == old or sha in parents))
            return path[::-1]
    advice = shallow_clone_hint(root) or "; start from their merge base"
    raise PerfboardError(f"neither of {one[:8]} and {other[:8]} comes from the other{advice}")


def tip_of(root: Path, branch: str) -> str | None:
    """Returns the last commit of the local branch, or else of origin's, which may be all that a CI job has."""
    return resolve(root, f"refs/heads/{branch}") or resolve(root, f"refs/remotes/origin/{branch}")


def tracked_branch(config: Config, analysed: str | None) -> str | None:
    """Returns the branch whose history is followed: the configured one, else main or master, else the best guess.

    `analysed` is the branch that the store's runs suggest. In a young store that may be any branch that was measured.
    """
    usual = sorted(USUAL_BRANCHES, key=lambda name: name != analysed)
    known = (name for name in (*usual, analysed) if name and tip_of(config.root, name))
    return config.branch or next(known, None) or read_checkout(config.root).branch


def tracked_commits(root: Path, branch: str | None) -> list[str]:
    """Returns the first-parent commits of the branch. If the checkout is on that branch, they end at HEAD."""
    tip = commit_named(root, "HEAD")
    if branch and read_checkout(root, branch).branch != branch:
        tip = tip_of(root, branch) or commit_named(root, branch)
    return rev_list(root, "--first-parent", "--reverse", tip)


def every_nth(commits: Sequence[str], every: int, done: Collection[str] = ()) -> list[str]:
    """Returns the fewest commits to measure so that the newest, and one in each `every`, is measured or `done`.

    For example, the commits a to g with `every=3` give a, d and g. If f is done, they give c and g.
    """
    chosen, distance = [], every
    for sha in reversed(commits):
        if sha in done:
            distance = 0
        elif distance == every:
            chosen.append(sha)
            distance = 0
        distance += 1
    return chosen[::-1]
