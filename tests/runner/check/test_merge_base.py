"""The baseline, in the clones that CI jobs make."""

import re
import subprocess

import pytest

from perfboard.errors import PerfboardError
from perfboard.runner.check.merge_base import accepted_since, merge_base
from tests.made import git


@pytest.fixture
def forked(repo):
    repo.commit({"a": "0"}, "Old\n\nPerf-Accept: old")
    fork = repo.commit({"a": "1"})
    repo.git("checkout", "-b", "topic")
    repo.commit({"b": "1"}, "Slow\n\nPerf-Accept: test_sort[10]")
    head = repo.commit({"b": "2"})
    repo.git("checkout", "main")
    return fork, head, repo.commit({"a": "2"})


def clone(repo, *options):
    git(repo.folder.parent, "clone", *options, repo.folder.as_uri(), "clone")
    return repo.folder.parent / "clone"


def test_a_branch_that_only_origin_has(repo, forked):
    folder = clone(repo, "--branch=topic")
    assert merge_base(folder, "main") == merge_base(folder, "origin/main") == forked[0]
    assert list(accepted_since(folder, forked[0])) == ["test_sort[10]"]


@pytest.mark.parametrize("branches", ["--single-branch", "--no-single-branch"])
def test_a_shallow_clone_is_told_the_command_that_mends_it(repo, forked, branches):
    folder = clone(repo, "--branch=topic", "--depth=1", branches)
    with pytest.raises(PerfboardError, match="git fetch --unshallow") as error:
        merge_base(folder, "origin/main")
    subprocess.run(re.search("`(.*?)`", str(error.value))[1], shell=True, cwd=folder, check=True)
    assert merge_base(folder, "origin/main") == forked[0]


def test_a_shallow_clone_with_a_wrong_merge_base(repo):
    root = repo.commit({"a": "0"})
    repo.git("checkout", "-b", "short")
    repo.commit({"s": ""})
    repo.git("checkout", "main")
    repo.commit({"a": "1"})
    for branch in "topic", "main":
        repo.git("checkout", "-B", branch, "main")
        for number in range(4):
            repo.commit({branch: str(number)})
        repo.git("checkout", "-B", f"{branch}-side", root)
        repo.commit({f"{branch}-side": ""})
        repo.git("checkout", branch)
        repo.git("merge", f"{branch}-side", "-m", "Merge")
    folder = clone(repo, "--branch=topic", "--depth=3", "--no-single-branch")
    assert git(folder, "merge-base", "HEAD", "origin/main") == root != repo.git("merge-base", "topic", "main")
    with pytest.raises(PerfboardError, match="too shallow to be sure"):
        merge_base(folder, "origin/main")


def test_githubs_merge_commit_is_compared_with_what_it_merged_into(repo, forked, monkeypatch):
    fork, head, tip = forked
    repo.git("tag", "release", fork)
    repo.git("checkout", "-b", "merge")
    repo.git("merge", "topic", "-m", f"Merge {head} into {tip}")
    assert [merge_base(repo.folder, ref) for ref in ("main", fork, "release")] == [tip, tip, fork]
    assert list(accepted_since(repo.folder, tip)) == ["test_sort[10]"]
    monkeypatch.setenv("GITHUB_BASE_REF", "main")
    assert merge_base(clone(repo, "--branch=merge", "--depth=2"), "origin/main") == tip
