"""Finds an untracked file that could take part in a run, which then is no run of the commit alone.

Watching what a session opens would slow what it times. So a file counts by its place, or by being named in the code.
"""

import re
from pathlib import Path, PurePosixPath

from perfboard.runner.git import git
from perfboard.runner.sides import roles
from perfboard.runner.sides.pytest_settings import module_patterns

MAX_NAMED = 200  # with more loose files than this, they are not looked up one by one
_CODE = "*.py", "*.pyx", "*pyproject.toml", "*pytest.ini"
_OUTPUT = re.compile(r"(^|/)(build|dist|htmlcov|\.coverage[^/]*|\.DS_Store)(/|$)|(\.(log|orig|rej|sw.|prof)|~)$")


def untracked_participant(root: Path) -> str | None:
    """The first such file or folder, from the top of the repository. `root` is the project's."""
    top = Path(git(root, "rev-parse", "--show-toplevel") or root)
    entries = _listed(top, "--others", "--exclude-standard", "--directory", "--no-empty-directory")
    entries = [name for name in entries if not roles.is_leftover(name) and not (top / name / "pyvenv.cfg").exists()]
    entries = [name for name in entries if not _OUTPUT.search(name) or (top / name / "__init__.py").exists()]
    if not entries:
        return None
    patterns = module_patterns(root)
    with_code = {folder for file in _listed(top, "--", "*.py") for folder in PurePosixPath(file).parents}
    # The project's root, and the folders above it, are where reports and notes are left.
    inside = PurePosixPath(root.resolve().relative_to(top.resolve()))
    with_code -= {inside, *inside.parents}
    for name in entries:
        is_among_code = not with_code.isdisjoint(PurePosixPath(name).parents) and not roles.is_for_people(name)
        files = _listed(top, "--others", "--exclude-standard", "--", f":(literal){name}") if name[-1] == "/" else [name]
        files = [file for file in files if not roles.is_leftover(file)]
        if files and (is_among_code or any(_is_loaded_by_name(file, patterns) for file in files)):
            return name
    return entries[MAX_NAMED] if len(entries) > MAX_NAMED else _named_in_code(top, entries)


def _listed(top: Path, *arguments: str) -> list[str]:
    """Unlike `git.listed`, it keeps to the repository that a git hook has named, and gives nothing if git fails."""
    return [name for name in (git(top, "ls-files", "-z", *arguments) or "").split("\0") if name]


def _is_loaded_by_name(file: str, patterns: list[str]) -> bool:
    path = PurePosixPath(file)
    return roles.is_pytests_own(file) or path.name in ("sitecustomize.py", ".env") or any(map(path.match, patterns))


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
        git(top, "grep", "-h", "-I", "--no-color", "--no-line-number", "--fixed-strings", *search, "--", *_CODE) or ""
    )
    return next((name for name, (pattern, _) in wanted.items() if pattern.search(lines)), None)
