"""The commit, the ancestors and the branch that a run is of. Outside a repository, or without git, there are none."""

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
# Anywhere in the message, and after a bullet: a squash merge buries each commit's trailers in the body.
_ACCEPT = re.compile(r"^[ \t*>-]*Perf-Accept:[ \t]*(\S.*?)[ \t\r]*$", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class Checkout:
    commit: Commit | None = None
    ancestors: tuple[Commit, ...] = ()
    branch: str | None = None
    dirty: bool = False  # a tracked file differs from the commit, or an untracked one could take part

    def apply_to(self, run: Run) -> Run:
        return dataclasses.replace(run, **vars(self))


def read_checkout(folder: Path, tracked: str | None = None, sha: str | None = None) -> Checkout:
    """Of the folder as it stands; or as it would with commit `sha` checked out."""
    chain = _commits(folder, "--first-parent", f"-n{ANCESTORS + 1}", sha or "HEAD")
    if not chain:
        return Checkout()
    commit, *ancestors = _with_merged_trailers(folder, chain)
    if sha:
        return Checkout(commit, tuple(ancestors), _tracked_branch(folder, commit.sha, tracked))
    dirty = bool(try_git(folder, "--no-optional-locks", "status", "--porcelain", "--untracked-files=no"))
    dirty = dirty or untracked_input(folder) is not None
    return Checkout(commit, tuple(ancestors), _branch(folder, commit.sha, tracked), dirty)


def read_commit(folder: Path, sha: str) -> Commit:
    """One that the repository is known to have."""
    (commit,) = _with_merged_trailers(folder, _commits(folder, "-n1", sha))
    return commit


def accepted_patterns(message: str) -> tuple[str, ...]:
    """Of the `Perf-Accept: PATTERN` lines in a commit message."""
    return tuple(dict.fromkeys(_ACCEPT.findall(message)))


def _commits(folder: Path, *selection: str) -> list[Commit]:
    # Raw headers give a commit's true parents even at the edge of a shallow clone.
    raw = try_git(folder, "rev-list", "--header", "--encoding=UTF-8", *selection, "--") or ""
    return [_commit(text) for text in raw.split("\0") if text.strip()]


def _with_merged_trailers(folder: Path, chain: list[Commit]) -> list[Commit]:
    """Gives each merge among some first parents, newest first, the trailers of the commits that it brought in."""
    if all(len(commit.parents) < 2 for commit in chain):
        return chain
    older = [f"^{sha}" for sha in chain[-1].parents[:1]]  # which a shallow clone may lack
    unclaimed = {commit.sha: commit for commit in _commits(folder, "--ignore-missing", chain[0].sha, *older)}
    completed = []
    for commit in reversed(chain):
        patterns, stack = list(commit.accepts), [commit.sha]
        while stack:
            if merged := unclaimed.pop(stack.pop(), None):
                patterns += merged.accepts
                stack += merged.parents
        completed.append(dataclasses.replace(commit, accepts=tuple(dict.fromkeys(patterns))))
    return completed[::-1]


def _branch(folder: Path, head: str, tracked: str | None) -> str | None:
    """A detached HEAD belongs to the branch that CI names, else to the tracked one if it is a first parent there."""
    if attached := try_git(folder, "symbolic-ref", "--quiet", "HEAD"):
        return attached.removeprefix("refs/heads/")
    for variable in "GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME":
        if os.environ.get(variable):
            return os.environ[variable]
    return _tracked_branch(folder, head, tracked)


def _tracked_branch(folder: Path, head: str, tracked: str | None) -> str | None:
    for name in [tracked] if tracked else USUAL_BRANCHES:
        for prefix in BRANCH_PREFIXES:
            if head in rev_list(folder, "--first-parent", prefix + name, "--not", f"{head}^@"):
                return name
    return None


def _commit(raw: str) -> Commit:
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


MAX_NAMED = 200  # with more loose files than this, they are not looked up one by one
_CODE = "*.py", "*.pyx", "*pyproject.toml", "*pytest.ini"
_OUTPUT = re.compile(r"(^|/)(build|dist|htmlcov|\.coverage[^/]*|\.DS_Store)(/|$)|(\.(log|orig|rej|sw.|prof)|~)$")


def untracked_input(root: Path) -> str | None:
    """The first such file or folder, from the top of the repository. `root` is the project's."""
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
        is_among_code = not with_code.isdisjoint(PurePosixPath(name).parents) and not file_roles.is_docs_or_tooling(
            name
        )
        files = (
            _ls_files(top, "--others", "--exclude-standard", "--", f":(literal){name}") if name[-1] == "/" else [name]
        )
        files = [file for file in files if not file_roles.is_leftover(file)]
        if files and (is_among_code or any(_is_loaded_by_name(file, patterns) for file in files)):
            return name
    return entries[MAX_NAMED] if len(entries) > MAX_NAMED else _named_in_code(top, entries)


def _ls_files(top: Path, *arguments: str) -> list[str]:
    """Unlike `try_git.listed`, it keeps to the repository that a git hook has named, and gives nothing if git fails."""
    return [name for name in (try_git(top, "ls-files", "-z", *arguments) or "").split("\0") if name]


def _is_loaded_by_name(file: str, patterns: list[str]) -> bool:
    path = PurePosixPath(file)
    return (
        file_roles.is_pytest_config(file) or path.name in ("sitecustomize.py", ".env") or any(map(path.match, patterns))
    )


def _named_in_code(top: Path, entries: list[str]) -> str | None:
    """The first that tracked code imports, or has in a string: its name, its folder's, or a pattern like *.json."""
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
