"""What is read from real git repositories, and from pyproject.toml."""

import pytest

from perfboard.config import load_config
from perfboard.errors import PerfboardError
from perfboard.runner.git.checkout import Checkout, read_checkout
from perfboard.runner.git.commands import resolve
from tests.made import commit_files, git


def test_first_parents_subjects_and_edits(tmp_path):
    first = commit_files(tmp_path, "first", a_txt="1")
    git(tmp_path, "checkout", "-b", "topic")
    side = commit_files(tmp_path, "on the side", b_txt="1")
    assert read_checkout(tmp_path).branch == "topic"
    git(tmp_path, "checkout", "main")
    git(tmp_path, "merge", "--no-ff", "topic", "-m", "Größe <b>\n\nparent 1234\nmore")
    (tmp_path / "untracked").touch()
    checkout = read_checkout(tmp_path)
    assert (checkout.commit.subject, checkout.commit.author, checkout.commit.parents) == (
        "Größe <b>",
        "tester",
        (first, side),
    )
    assert ([commit.sha for commit in checkout.ancestors], checkout.branch, checkout.dirty) == ([first], "main", False)
    (tmp_path / "a.txt").write_text("2")
    assert read_checkout(tmp_path).dirty


def test_a_detached_head(tmp_path, monkeypatch):
    first = commit_files(tmp_path, "first", a_txt="1")
    commit_files(tmp_path, "second", a_txt="2")
    git(tmp_path, "checkout", first)
    assert read_checkout(tmp_path).branch == "main"
    commit_files(tmp_path, "astray", a_txt="3")
    assert read_checkout(tmp_path).branch is None
    git(tmp_path, "checkout", "main")
    git(tmp_path, "merge", "--no-ff", "--strategy=ours", "HEAD@{1}", "-m", "merge")
    git(tmp_path, "checkout", "HEAD^2")
    assert read_checkout(tmp_path).branch is None
    monkeypatch.setenv("GITHUB_HEAD_REF", "pull-request")
    assert read_checkout(tmp_path).branch == "pull-request"


def test_a_shallow_clone_keeps_its_parent(tmp_path):
    (origin := tmp_path / "origin").mkdir()
    first = commit_files(origin, "first", a_txt="1")
    commit_files(origin, "second", a_txt="2")
    git(tmp_path, "clone", "--depth=1", origin.as_uri(), "clone")
    assert read_checkout(tmp_path / "clone").commit.parents == (first,)


def test_no_repository_and_no_commit(tmp_path):
    assert read_checkout(tmp_path) == Checkout()
    git(tmp_path, "init")
    assert read_checkout(tmp_path) == Checkout()
    assert resolve(tmp_path, "--help") is None


def test_where_the_store_is(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text(
        '[project]\nname = "mine"\n[tool.perfboard]\ndb = "perf/a.db"', "utf-8-sig"
    )
    (tmp_path / "inside").mkdir()
    monkeypatch.chdir(tmp_path / "inside")
    assert (load_config().project, load_config().db) == ("mine", str(tmp_path / "perf" / "a.db"))
    monkeypatch.setenv("PERFBOARD_DB", "b.db")
    assert load_config().db == str(tmp_path / "inside" / "b.db")
    assert load_config(db="sqlite:///c.db").db == "sqlite:///c.db"


@pytest.mark.parametrize(
    ("line", "cause"),
    [("suite = []", "has no setting suite"), ('suites = "a"', "must be a list of strings"), ("db = ", "line 2")],
)
def test_wrong_settings(tmp_path, line, cause):
    (tmp_path / "pyproject.toml").write_text(f"[tool.perfboard]\n{line}\n")
    with pytest.raises(PerfboardError, match=f"pyproject.toml: .*{cause}"):
        load_config(tmp_path)
