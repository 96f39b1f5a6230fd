"""Reads a project's own .gitlab-ci.yml, and names one more file under its `include`."""

import re

from perfboard.cli.init.files import TextFile, load_yaml
from perfboard.cli.init.workflows import GITLAB_PREFIX

_LIST_START = re.compile(r"^include *:.*\n(?:\s*(?:#.*)?\n)*?(?=( *)-\s)", re.MULTILINE)


def has_no_jobs(main: TextFile) -> bool:
    """Says whether the pipeline is missing or empty, or only includes perfboard's files."""
    pipeline = load_yaml(main.text or "")
    if pipeline is None or pipeline.keys() - {"include"}:
        return False
    included = pipeline.get("include", [])
    entries = included if isinstance(included, list) else [included]
    paths = (entry.get("local") if isinstance(entry, dict) else entry for entry in entries)
    return all(str(path).lstrip("/").startswith(GITLAB_PREFIX) for path in paths)


def includes(main: TextFile, path: str) -> bool:
    return path in str((load_yaml(main.text or "") or {}).get("include"))


def with_include(main: TextFile, path: str) -> str | None:
    """The text with lines added and none changed, or None where that cannot be done."""
    text = main.text or ""
    before = load_yaml(text)
    if before is None:
        return None
    if "include" not in before:
        edited = main.with_paragraph(f"include:\n  - local: {path}\n")
    elif start := _LIST_START.search(text):
        edited = f"{text[: start.end()]}{start[1]}- local: {path}{main.newline}{text[start.end() :]}"
    else:
        return None
    expected = before | {"include": [{"local": path}, *before.get("include", [])]}
    return edited if load_yaml(edited) == expected else None
