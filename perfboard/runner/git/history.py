"""Turns what users call commits, ranges and the tracked branch into lists of hashes, oldest first."""

from collections.abc import Collection, Sequence
from pathlib import Path

from perfboard.config import Config
from perfboard.errors import PerfboardError
from perfboard.runner.git.checkout import USUAL_BRANCHES, read_checkout
from perfboard.runner.git.commands import resolve, rev_list, try_git


def is_shallow(root: Path) -> bool:
    return try_git(root, "rev-parse", "--is-shallow-repository") == "true"


def commit_named(root: Path, name: str) -> str:
    if sha := resolve(root, name):
        return sha
    if try_git(root, "rev-parse", "--git-dir") is None:
        raise PerfboardError(f"{name} cannot be a commit, because {root} is not in a git repository")
    raise PerfboardError(f"{name} is not a commit of this repository{shallow_clone_hint(root)}")


def shallow_clone_hint(root: Path) -> str:
    """The end of a message about a commit that is not here."""
    return "; the clone is shallow, which `git fetch --unshallow` mends" if is_shallow(root) else ""


def names_commits(root: Path, text: str) -> bool:
    """Whether it is a commit, or is meant as a range."""
    ends = text.replace("...", "..").split("..")
    return any(resolve(root, end) for end in ends if end) and len(ends) <= 2


def commits_in_range(root: Path, text: str) -> list[str]:
    """`A..B` as git reads it, so without A, along first parents."""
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
    """From the older to the newer, both included. It takes first parents wherever they lead there."""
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
    """The local branch, else origin's, which may be all that a CI job has."""
    return resolve(root, f"refs/heads/{branch}") or resolve(root, f"refs/remotes/origin/{branch}")


def tracked_branch(config: Config, analysed: str | None) -> str | None:
    """`analysed` is the one that the store's runs suggest, which at first may be any that was measured."""
    usual = sorted(USUAL_BRANCHES, key=lambda name: name != analysed)
    known = (name for name in (*usual, analysed) if name and tip_of(config.root, name))
    return config.branch or next(known, None) or read_checkout(config.root).branch


def tracked_commits(root: Path, branch: str | None) -> list[str]:
    tip = commit_named(root, "HEAD")
    if branch and read_checkout(root, branch).branch != branch:
        tip = tip_of(root, branch) or commit_named(root, branch)
    return rev_list(root, "--first-parent", "--reverse", tip)


def every_nth(commits: Sequence[str], every: int, done: Collection[str] = ()) -> list[str]:
    """The newest commit, and as few of the others as leave every `every`th one measured."""
    chosen, distance = [], every
    for sha in reversed(commits):
        if sha in done:
            distance = 0
        elif distance == every:
            chosen.append(sha)
            distance = 0
        distance += 1
    return chosen[::-1]
