"""Reads from git what a check needs: the base commit, its settings, and the regressions that later commits accept."""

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

_UNSHALLOW_ADVICE = "run `git fetch --unshallow`, or check out with fetch-depth: 0 (GitHub) or GIT_DEPTH: 0 (GitLab)"


def merge_base(root: Path, ref: str) -> str:
    """Returns the commit to compare HEAD with. `ref` may be a branch that only origin has, as in most CI jobs.

    Raises PerfboardError, with the remedy, if the ref is unknown or the clone is too shallow to be sure.
    """
    head = resolve(root, "HEAD")
    if head is None:
        raise PerfboardError(f"{root} has no git commit to compare; without git, give --base-run and --head-run")
    edge = set(shallow_boundary(root))
    merged_into = _find_trial_merge_target(root)
    target = resolve(root, ref) or resolve(root, f"origin/{ref}")
    if target is None and merged_into and ref.removeprefix("origin/") == os.environ.get("GITHUB_BASE_REF"):
        return merged_into
    if target is None:
        raise PerfboardError(f"git knows no {ref!r} here; {_fetch_advice(ref, bool(edge))}")
    base = try_git(root, "merge-base", head, target)
    if base is None:
        cause = f"this clone is shallow: {_UNSHALLOW_ADVICE}" if edge else "check the name"
        raise PerfboardError(f"HEAD and {ref} have no commit in common; {cause}")
    # A forge's trial merge may be with a newer tip than `ref`. The commits in between are not the pull request's.
    is_pinned = re.search(r"[~^]", ref) or resolve(root, f"refs/tags/{ref}")
    if merged_into and not is_pinned and try_git(root, "merge-base", "--is-ancestor", base, merged_into) is not None:
        return merged_into
    unshared = rev_list(root, head, target, f"^{base}") if edge else []
    if base not in (head, target) and not edge.isdisjoint(unshared):  # a later merge base may be cut off
        raise PerfboardError(f"this clone is too shallow to be sure of the merge base with {ref}; {_UNSHALLOW_ADVICE}")
    return base


def accepted_since(root: Path, base: str, head: str = "HEAD") -> dict[str, str]:
    """Returns the patterns of the `Perf-Accept` trailers after `base`, each with a text that names its commit."""
    found: dict[str, str] = {}
    log = try_git(root, "log", "-z", "--no-show-signature", "--format=%H %B", f"{base}..{head}", "--") or ""
    for entry in log.split("\0"):
        sha, _, message = entry.partition(" ")
        found |= {pattern: _describe_trailer(pattern, sha) for pattern in accepted_patterns(message)}
    return found


def accepted_between(root: Path, base: Run, head: Run) -> dict[str, str]:
    """Returns the `Perf-Accept` patterns between the commits of two runs, in the form that `accepted_since` gives.

    The runs hold the trailers of their first parents, so this also works in a job that lacks the repository.
    """
    if not (base.commit and head.commit):
        return {}
    line, shared = [head.commit, *head.ancestors], {commit.sha for commit in (base.commit, *base.ancestors)}
    since = itertools.takewhile(lambda commit: commit.sha not in shared, line)
    found = {pattern: _describe_trailer(pattern, commit.sha) for commit in since for pattern in commit.accepts}
    return found | accepted_since(root, base.commit.sha, head.commit.sha)


def _describe_trailer(pattern: str, sha: str) -> str:
    return f"Perf-Accept: {pattern} in {sha[:8]}"


def _find_trial_merge_target(root: Path) -> str | None:
    """Returns the target branch's tip if HEAD is the trial merge that GitHub or GitLab makes for a pull request."""
    parents = (try_git(root, "rev-parse", "HEAD^@") or "").split()
    subject = try_git(root, "log", "-1", "--no-show-signature", "--format=%s", "HEAD", "--") or ""
    is_githubs = re.fullmatch(r"Merge [0-9a-f]{40,} into [0-9a-f]{40,}", subject)
    is_gitlabs = os.environ.get("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA") in parents[1:]
    return parents[0] if len(parents) == 2 and (is_githubs or is_gitlabs) else None


def _fetch_advice(ref: str, is_shallow: bool) -> str:
    """Returns advice for a ref that this clone lacks."""
    branch = ref.removeprefix("origin/")
    if re.search(r"[~^]|^[0-9a-f]{7,}$", ref) or not ref:
        return f"this clone is shallow: {_UNSHALLOW_ADVICE}" if is_shallow else "check the name"
    refspec = shlex.quote(f"+{branch}:refs/remotes/origin/{branch}")
    fetch = "git fetch --unshallow" if is_shallow else "git fetch"
    return f"if it is a branch of origin, run `{fetch} origin {refspec}`"


def settings_at(config: Config, commit: str) -> Config:
    """Returns the project's settings at a commit, or the defaults if it has none that can be read."""
    try:
        return parse_config(config.root, run_isolated(config.root, "cat-file", "blob", f"{commit}:./{SETTINGS_FILE}"))
    except (GitError, PerfboardError):
        return parse_config(config.root, b"")


def no_looser_than(config: Config, commit: str | None) -> Config:
    """Returns the head's settings, made at least as strict as those at `commit`, if the repository has that commit.

    This keeps a pull request from being judged by settings that it has loosened itself. A budget from a flag is kept.
    """
    if commit is None or resolve(config.root, commit) is None:
        return config
    base = settings_at(config, commit)
    is_budget_from_flag = config.budget != load_config(config.root).budget
    named = (*(config.collectors or ()), *(base.collectors or ()))
    return dataclasses.replace(
        config,
        policy=dataclasses.replace(config.policy, base=base.policy),
        budget=config.budget if is_budget_from_flag else max(config.budget, base.budget),
        collectors=tuple(dict.fromkeys(named)) if base.collectors else config.collectors,
    )
