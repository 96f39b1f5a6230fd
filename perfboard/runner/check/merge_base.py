"""Finds the commit that a pull request is to be compared with, and what its commits accept."""

import dataclasses
import itertools
import os
import re
import shlex
from pathlib import Path

from perfboard.config import SETTINGS_FILE, Config, load_config, parse_config
from perfboard.errors import PerfboardError
from perfboard.results.run import Run
from perfboard.runner.errors import GitError
from perfboard.runner.git.checkout import accepted_patterns
from perfboard.runner.git.commands import resolve, rev_list, run_isolated, shallow_boundary, try_git

_DEEPEN = "run `git fetch --unshallow`, or check out with fetch-depth: 0 (GitHub) or GIT_DEPTH: 0 (GitLab)"


def merge_base(root: Path, ref: str) -> str:
    """`ref` may be a branch that only origin has, as in most CI jobs."""
    head = resolve(root, "HEAD")
    if head is None:
        raise PerfboardError(f"{root} has no git commit to compare; without git, give --base-run and --head-run")
    edge = set(shallow_boundary(root))
    merged_into = _merged_into(root)
    target = resolve(root, ref) or resolve(root, f"origin/{ref}")
    if target is None and merged_into and ref.removeprefix("origin/") == os.environ.get("GITHUB_BASE_REF"):
        return merged_into
    if target is None:
        raise PerfboardError(f"git knows no {ref!r} here; {_fetch_advice(ref, bool(edge))}")
    base = try_git(root, "merge-base", head, target)
    if base is None:
        cause = f"this clone is shallow: {_DEEPEN}" if edge else "check the name"
        raise PerfboardError(f"HEAD and {ref} have no commit in common; {cause}")
    # The target has moved on since `ref` was named, and what came meanwhile is not the pull request's doing.
    is_pinned = re.search(r"[~^]", ref) or resolve(root, f"refs/tags/{ref}")
    if merged_into and not is_pinned and try_git(root, "merge-base", "--is-ancestor", base, merged_into) is not None:
        return merged_into
    unshared = rev_list(root, head, target, f"^{base}") if edge else []
    if base not in (head, target) and not edge.isdisjoint(unshared):  # a later one may lie beyond the edge
        raise PerfboardError(f"this clone is too shallow to be sure of the merge base with {ref}; {_DEEPEN}")
    return base


def accepted_since(root: Path, base: str, head: str = "HEAD") -> dict[str, str]:
    """The patterns of the `Perf-Accept` trailers after `base`, each with where it stands."""
    found: dict[str, str] = {}
    log = try_git(root, "log", "-z", "--no-show-signature", "--format=%H %B", f"{base}..{head}", "--") or ""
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
    parents = (try_git(root, "rev-parse", "HEAD^@") or "").split()
    subject = try_git(root, "log", "-1", "--no-show-signature", "--format=%s", "HEAD", "--") or ""
    is_githubs = re.fullmatch(r"Merge [0-9a-f]{40,} into [0-9a-f]{40,}", subject)
    is_gitlabs = os.environ.get("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA") in parents[1:]
    return parents[0] if len(parents) == 2 and (is_githubs or is_gitlabs) else None


def _fetch_advice(ref: str, is_shallow: bool) -> str:
    """What to do about a ref that is not here."""
    branch = ref.removeprefix("origin/")
    if re.search(r"[~^]|^[0-9a-f]{7,}$", ref) or not ref:
        return f"this clone is shallow: {_DEEPEN}" if is_shallow else "check the name"
    refspec = shlex.quote(f"+{branch}:refs/remotes/origin/{branch}")
    fetch = "git fetch --unshallow" if is_shallow else "git fetch"
    return f"if it is a branch of origin, run `{fetch} origin {refspec}`"


def settings_at(config: Config, commit: str) -> Config:
    """The project's settings at a commit. They are the defaults if it has none, or none that can be read."""
    try:
        return parse_config(config.root, run_isolated(config.root, "cat-file", "blob", f"{commit}:./{SETTINGS_FILE}"))
    except (GitError, PerfboardError):
        return parse_config(config.root, b"")


def no_looser_than(config: Config, commit: str | None) -> Config:
    """The head's settings, made at least as strict as those at `commit`, if the repository has that.

    A budget that was given by a flag stays.
    """
    if commit is None or resolve(config.root, commit) is None:
        return config
    base = settings_at(config, commit)
    is_flagged = config.budget != load_config(config.root).budget
    named = (*(config.collectors or ()), *(base.collectors or ()))
    return dataclasses.replace(
        config,
        policy=dataclasses.replace(config.policy, base=base.policy),
        budget=config.budget if is_flagged else max(config.budget, base.budget),
        collectors=tuple(dict.fromkeys(named)) if base.collectors else config.collectors,
    )
