"""Reads what a run records about git: its commit, ancestors and branch, and whether the checkout is dirty.

The *tracked branch* is the one whose history perfboard follows, usually main.
"""

import dataclasses
import os
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

from perfboard.results import Commit
from perfboard.results.run import Run
from perfboard.runner.git.commands import ANCESTORS, BRANCH_PREFIXES, rev_list, try_git
from perfboard.runner.project import file_roles
from perfboard.runner.project.pytest_settings import module_patterns

USUAL_BRANCHES = "main", "master"
# It matches anywhere in a message, even after a bullet, since a squash merge moves trailers into the body.
_ACCEPT = re.compile(r"^[ \t*>-]*Perf-Accept:[ \t]*(\S.*?)[ \t\r]*$", re.IGNORECASE | re.MULTILINE)

MAX_UNTRACKED = 200  # with more untracked entries than this, the checkout counts as dirty without a search
_CODE = "*.py", "*.pyx", "*pyproject.toml", "*pytest.ini"  # the tracked files that are searched for an entry's name
_OUTPUT = re.compile(r"(^|/)(build|dist|htmlcov|\.coverage[^/]*|\.DS_Store)(/|$)|(\.(log|orig|rej|sw.|prof)|~)$")


@dataclass(frozen=True)
class Checkout:
    """Holds the fields of a `Run` that come from git. They are empty outside a repository, or without git."""

    commit: Commit | None = None
    ancestors: tuple[Commit, ...] = ()
    branch: str | None = None
    dirty: bool = False  # a tracked file differs from the commit, or an untracked one could affect the benchmarks

    def apply_to(self, run: Run) -> Run:
        return dataclasses.replace(run, **vars(self))


def read_checkout(folder: Path, tracked: str | None = None, sha: str | None = None) -> Checkout:
    """Describes the folder's checkout as it stands, or as it would be with the commit `sha` checked out.

    `tracked` is the branch that a detached commit is looked for on. The default is main or master.
    """
    chain = _read_commits(folder, "--first-parent", f"-n{ANCESTORS + 1}", sha or "HEAD")
    if not chain:
        return Checkout()
    commit, *ancestors = _with_merged_trailers(folder, chain)
    if sha:
        return Checkout(commit, tuple(ancestors), _tracked_branch(folder, commit.sha, tracked))
    dirty = bool(try_git(folder, "--no-optional-locks", "status", "--porcelain", "--untracked-files=no"))
    dirty = dirty or untracked_input(folder) is not None
    return Checkout(commit, tuple(ancestors), _find_branch(folder, commit.sha, tracked), dirty)


def read_commit(folder: Path, sha: str) -> Commit:
    """Returns a commit, which the repository must have."""
    (commit,) = _with_merged_trailers(folder, _read_commits(folder, "-n1", sha))
    return commit


def accepted_patterns(message: str) -> tuple[str, ...]:
    """Returns the patterns of the `Perf-Accept: PATTERN` lines in a commit message."""
    return tuple(dict.fromkeys(_ACCEPT.findall(message)))


def _read_commits(folder: Path, *selection: str) -> list[Commit]:
    # Raw headers give a commit's true parents even at the edge of a shallow clone.
    raw = try_git(folder, "rev-list", "--header", "--encoding=UTF-8", *selection, "--") or ""
    return [_parse_commit(text) for text in raw.split("\0") if text.strip()]


def _with_merged_trailers(folder: Path, chain: list[Commit]) -> list[Commit]:
    """Gives each merge commit the `Perf-Accept` patterns of the commits that it brought in.

    `chain` is a run of first parents, newest first.
    """
    if all(len(commit.parents) < 2 for commit in chain):
        return chain
    older = [f"^{sha}" for sha in chain[-1].parents[:1]]  # a shallow clone may lack it, hence --ignore-missing
    unclaimed = {commit.sha: commit for commit in _read_commits(folder, "--ignore-missing", chain[0].sha, *older)}
    completed = []
    for commit in reversed(chain):
        patterns, stack = list(commit.accepts), [commit.sha]
        while stack:
            if merged := unclaimed.pop(stack.pop(), None):
                patterns += merged.accepts
                stack += merged.parents
        completed.append(dataclasses.replace(commit, accepts=tuple(dict.fromkeys(patterns))))
    return completed[::-1]


def _find_branch(folder: Path, head: str, tracked: str | None) -> str | None:
    """Returns HEAD's branch. A detached HEAD belongs to the branch that CI names, or else to the tracked branch."""
    if attached := try_git(folder, "symbolic-ref", "--quiet", "HEAD"):
        return attached.removeprefix("refs/heads/")
    for variable in "GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME":
        if os.environ.get(variable):
            return os.environ[variable]
    return _tracked_branch(folder, head, tracked)


def _tracked_branch(folder: Path, head: str, tracked: str | None) -> str | None:
    """Returns the name of the tracked branch if `head` is among its first parents."""
    for name in [tracked] if tracked else USUAL_BRANCHES:
        for prefix in BRANCH_PREFIXES:
            if head in rev_list(folder, "--first-parent", prefix + name, "--not", f"{head}^@"):
                return name
    return None


def _parse_commit(raw: str) -> Commit:
    """Parses one entry of `git rev-list --header`."""
    headers, _, message = raw.partition("\n\n")
    author = re.search(r"^author (.*?) ?<", headers, re.MULTILINE)
    seconds = re.search(r"^committer .*> (\d{1,11}) ", headers, re.MULTILINE)
    return Commit(
        sha=headers.split(maxsplit=1)[0],
        parents=tuple(re.findall(r"^parent (\w+)$", headers, re.MULTILINE)),
        date=datetime.fromtimestamp(int(seconds[1]) if seconds else 0, UTC),
        author=author[1] if author else "",
        subject=message.strip().partition("\n")[0].strip(),
        accepts=accepted_patterns(message),
    )


def untracked_input(root: Path) -> str | None:
    """Returns an untracked file or folder that could affect the benchmarks, as a path from the repository's top.

    Watching what a session opens would slow what it times. So a file counts if pytest or Python would load it by its
    name, if it lies in a folder of code, or if tracked code names it. `root` is the project's folder.
    """
    top = Path(try_git(root, "rev-parse", "--show-toplevel") or root)
    entries = _ls_files(top, "--others", "--exclude-standard", "--directory", "--no-empty-directory")
    entries = [
        name for name in entries if not file_roles.is_leftover(name) and not (top / name / "pyvenv.cfg").exists()
    ]
    entries = [name for name in entries if not _OUTPUT.search(name) or (top / name / "__init__.py").exists()]
    if not entries:
        return None
    patterns = module_patterns(root)
    with_code = {folder for file in _ls_files(top, "--", "*.py") for folder in PurePosixPath(file).parents}
    # The project's root, and the folders above it, are where reports and notes are left.
    inside = PurePosixPath(root.resolve().relative_to(top.resolve()))
    with_code -= {inside, *inside.parents}
    for name in entries:
        is_in_code_folder = not with_code.isdisjoint(PurePosixPath(name).parents)
        is_among_code = is_in_code_folder and not file_roles.is_docs_or_tooling(name)
        files = [name]
        if name.endswith("/"):
            files = _ls_files(top, "--others", "--exclude-standard", "--", f":(literal){name}")
        files = [file for file in files if not file_roles.is_leftover(file)]
        if files and (is_among_code or any(_is_loaded_by_name(file, patterns) for file in files)):
            return name
    return entries[MAX_UNTRACKED] if len(entries) > MAX_UNTRACKED else _find_named_in_code(top, entries)


def _ls_files(top: Path, *arguments: str) -> list[str]:
    """Returns the entries of `git ls-files`, or none if git fails.

    Unlike `git_list`, it uses the repository and the index that a git hook has named.
    """
    return [name for name in (try_git(top, "ls-files", "-z", *arguments) or "").split("\0") if name]


def _is_loaded_by_name(file: str, patterns: list[str]) -> bool:
    path = PurePosixPath(file)
    return (
        file_roles.is_pytest_config(file) or path.name in ("sitecustomize.py", ".env") or any(map(path.match, patterns))
    )


def _find_named_in_code(top: Path, entries: list[str]) -> str | None:
    """Returns the first entry that tracked code imports or names in a string.

    The string may hold the entry's name, its folder's name, or a pattern like `*.json`.
    """
    wanted = {}
    for name in entries:
        path = PurePosixPath(name)
        module = path.name.partition(".")[0] if name.endswith((".py", ".so", ".pyd", "/")) else ""
        words = [path.name, path.parent.name, module, f"*{path.suffix}" if path.suffix else ""]
        quoted = rf"""["'/]({"|".join(re.escape(word) for word in words if word)})["'/]"""
        imported = rf"|^\s*(from|import)\s+([\w, ]*[, ])?{re.escape(module)}\b" if module else ""
        wanted[name] = re.compile(quoted + imported, re.MULTILINE), [word for word in words if word]
    search = [argument for _, words in wanted.values() for word in words for argument in ("-e", word)]
    lines = (
        try_git(top, "grep", "-h", "-I", "--no-color", "--no-line-number", "--fixed-strings", *search, "--", *_CODE)
        or ""
    )
    return next((name for name, (pattern, _) in wanted.items() if pattern.search(lines)), None)
