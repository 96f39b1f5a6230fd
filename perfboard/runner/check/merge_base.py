"""Finds the commit that a pull request is to be compared with, and what its commits accept."""

import itertools
import os
import re
import shlex
from pathlib import Path

from perfboard.errors import PerfboardError
from perfboard.results.run import Run
from perfboard.runner.checkout import accepted_patterns
from perfboard.runner.git import git, resolve, rev_list, shallow_edge

_DEEPEN = "run `git fetch --unshallow`, or check out with fetch-depth: 0 (GitHub) or GIT_DEPTH: 0 (GitLab)"


def merge_base(root: Path, ref: str) -> str:
    """`ref` may be a branch that only origin has, as in most CI jobs."""
    head = resolve(root, "HEAD")
    if head is None:
        raise PerfboardError(f"{root} has no git commit to compare; without git, give --base-run and --head-run")
    edge = set(shallow_edge(root))
    merged_into = _merged_into(root)
    target = resolve(root, ref) or resolve(root, f"origin/{ref}")
    if target is None and merged_into and ref.removeprefix("origin/") == os.environ.get("GITHUB_BASE_REF"):
        return merged_into
    if target is None:
        raise PerfboardError(f"git knows no {ref!r} here; {_fetching(ref, bool(edge))}")
    base = git(root, "merge-base", head, target)
    if base is None:
        cause = f"this clone is shallow: {_DEEPEN}" if edge else "check the name"
        raise PerfboardError(f"HEAD and {ref} have no commit in common; {cause}")
    # The target has moved on since `ref` was named, and what came meanwhile is not the pull request's doing.
    is_pinned = re.search(r"[~^]", ref) or resolve(root, f"refs/tags/{ref}")
    if merged_into and not is_pinned and git(root, "merge-base", "--is-ancestor", base, merged_into) is not None:
        return merged_into
    unshared = rev_list(root, head, target, f"^{base}") if edge else []
    if base not in (head, target) and not edge.isdisjoint(unshared):  # a later one may lie beyond the edge
        raise PerfboardError(f"this clone is too shallow to be sure of the merge base with {ref}; {_DEEPEN}")
    return base


def accepted_since(root: Path, base: str, head: str = "HEAD") -> dict[str, str]:
    """The patterns of the `Perf-Accept` trailers after `base`, each with where it stands."""
    found: dict[str, str] = {}
    log = git(root, "log", "-z", "--no-show-signature", "--format=%H %B", f"{base}..{head}", "--") or ""
    for entry in log.split("\0"):
        sha, _, message = entry.partition(" ")
        found |= {pattern: _source(pattern, sha) for pattern in accepted_patterns(message)}
    return found


def accepted_between(root: Path, base: Run, head: Run) -> dict[str, str]:
    """Likewise, of two runs. They name the trailers of first parents themselves, for a job without the repository."""
    if not (base.commit and head.commit):
        return {}
    line, shared = [head.commit, *head.ancestors], {commit.sha for commit in (base.commit, *base.ancestors)}
    since = itertools.takewhile(lambda commit: commit.sha not in shared, line)
    found = {pattern: _source(pattern, commit.sha) for commit in since for pattern in commit.accepts}
    return found | accepted_since(root, base.commit.sha, head.commit.sha)


def _source(pattern: str, sha: str) -> str:
    return f"Perf-Accept: {pattern} in {sha[:8]}"


def _merged_into(root: Path) -> str | None:
    """The target's tip, if HEAD is the merge that a forge makes to try a pull request."""
    parents = (git(root, "rev-parse", "HEAD^@") or "").split()
    subject = git(root, "log", "-1", "--no-show-signature", "--format=%s", "HEAD", "--") or ""
    is_githubs = re.fullmatch(r"Merge [0-9a-f]{40,} into [0-9a-f]{40,}", subject)
    is_gitlabs = os.environ.get("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA") in parents[1:]
    return parents[0] if len(parents) == 2 and (is_githubs or is_gitlabs) else None


def _fetching(ref: str, is_shallow: bool) -> str:
    """What to do about a ref that is not here."""
    branch = ref.removeprefix("origin/")
    if re.search(r"[~^]|^[0-9a-f]{7,}$", ref) or not ref:
        return f"this clone is shallow: {_DEEPEN}" if is_shallow else "check the name"
    refspec = shlex.quote(f"+{branch}:refs/remotes/origin/{branch}")
    fetch = "git fetch --unshallow" if is_shallow else "git fetch"
    return f"if it is a branch of origin, run `{fetch} origin {refspec}`"
