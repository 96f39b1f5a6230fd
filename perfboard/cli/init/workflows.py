"""Fits the templates in perfboard/workflows to a project, and adds them to a GitLab project's own pipeline.

The templates are valid workflows with no placeholders, so this replaces their values as text, which keeps their
comments and layout. It never looks at a comment.
"""

import json
import re
import shlex
import textwrap
from dataclasses import dataclass
from importlib import resources

from perfboard.cli.init.files import TextFile, load_yaml

GITLAB_PREFIX = ".gitlab/perfboard"
NO_SOURCE = 'PERFBOARD_SOURCE: ""'
# A template's two install commands: the project's, which is replaced, and on the next line perfboard's.
_INSTALL = re.compile(r"(?m)^( +(?:- )?)python -m pip install --editable \.\n\1(.*PERFBOARD_SOURCE.*)\n")
_GITLAB_NAME = re.compile(r"(?m)(^|extends: |resource_group: |needs: \[)\.?perfboard(-\w+)?(?=:?$|\])")
_GITLAB_ARTIFACT = re.compile(r"(?:(?<=paths: \[)|(?<=\.md, )|(?<=junit: ))[\w./-]+")
_INCLUDE_LIST_START = re.compile(r"^include *:.*\n(?:\s*(?:#.*)?\n)*?(?=( *)-\s)", re.MULTILINE)
_MEASURES = re.compile(r"\bperfboard (run|check) ")
_CAN_WRITE = re.compile(r': "write"|\$\{?PERFBOARD_PUSH_TOKEN')


@dataclass(frozen=True)
class CiJob:
    """Holds what a CI job must know about the project."""

    python: str
    install: tuple[str, ...]  # shell commands
    source: str | None  # where pip gets perfboard, if that is known
    is_perfboard_first: bool  # whether the project requires perfboard, which must then be installed before it
    branch: str | None
    folder: str  # the project's place in the repository; empty at the top

    @property
    def suffix(self) -> str:
        """Returns the suffix for names of files and jobs, which the projects of one repository must not share."""
        return "-" + re.sub(r"[^\w-]+", "-", self.folder) if self.folder else ""

    def commands(self, install_perfboard: str) -> list[str]:
        """Returns all the install commands, in order."""
        if self.is_perfboard_first:
            return [install_perfboard, *self.install]
        return [*self.install, install_perfboard]


def github_files(job: CiJob, shards: int) -> dict[str, str]:
    """Returns the text of each GitHub workflow, by its path in the repository."""
    check, comment = _template("github/perfboard-check.yml"), _template("github/perfboard-comment.yml")
    nightly = _template("github/perfboard-nightly-sharded.yml" if shards > 1 else "github/perfboard-nightly.yml")
    nightly = nightly.replace("[1, 2, 3, 4]", str(list(range(1, shards + 1))))
    if job.branch:
        ref = f"ref: {_yaml_string(_escape_for_github(job.branch))}"
        nightly = re.sub(r"(?m)^( +)(?=fetch-depth:)", lambda match: f"{match[1]}{ref}\n{match[1]}", nightly)
    texts = {"check": check, "comment": comment, "nightly": nightly}
    return {f".github/workflows/perfboard-{name}{job.suffix}.yml": _fit_github(texts[name], job) for name in texts}


def _fit_github(text: str, job: CiJob) -> str:
    text = text.replace('python-version: "3.12"', f'python-version: "{job.python}"')
    if job.folder:
        text = re.sub(r"(?m)(^name: |workflows: \[|group: )perfboard[ -]\w+", rf"\g<0>{job.suffix}", text)
        folder = _yaml_string(_escape_for_github(job.folder))
        text = text.replace("\njobs:\n", f"\ndefaults:\n  run:\n    working-directory: {folder}\n\njobs:\n")

    def script(lines: re.Match[str]) -> str:
        return textwrap.indent(_escape_for_github("\n".join(job.commands(lines[2]))), lines[1]) + "\n"

    text = _INSTALL.sub(script, text)
    return with_source(text, job.source, is_gitlab=False)


@dataclass(frozen=True)
class GitLabFiles:
    """Holds the texts that set perfboard up on GitLab."""

    path: str  # where `jobs` is written in the repository
    jobs: str
    first_pipeline: str  # for a .gitlab-ci.yml that has no job of its own
    schedule_branch: str
    schedule: str  # that branch's .gitlab-ci.yml


def gitlab_files(job: CiJob) -> GitLabFiles:
    path, branch = f"{GITLAB_PREFIX}{job.suffix}.gitlab-ci.yml", f"perfboard-nightly{job.suffix}"
    jobs, first, schedule = (
        _GITLAB_NAME.sub(rf"\g<0>{job.suffix}", _template(f"gitlab/{name}.gitlab-ci.yml"))
        for name in ("perfboard", "first", "schedule")
    )
    schedule = schedule.replace(f"{GITLAB_PREFIX}.gitlab-ci.yml", path)
    return GitLabFiles(path, _fit_gitlab(jobs, job), first, branch, schedule)


def _fit_gitlab(text: str, job: CiJob) -> str:
    def items(*commands: str) -> str:
        return "".join(f"    - |-\n{textwrap.indent(command, ' ' * 6)}\n" for command in commands)

    text = text.replace("python:3.12", f"python:{job.python}")
    if job.folder:
        # Artifacts' paths start at the top of the repository.
        text = _GITLAB_ARTIFACT.sub(lambda name: _yaml_string(_escape_for_gitlab(f"{job.folder}/{name[0]}")), text)
        enter = items(shlex.join(["cd", f"./{job.folder}"]))
        text = re.sub(r"(?m)^  install.*\n", lambda anchor: anchor[0] + enter, text)
    if job.branch:
        text = text.replace("BRANCH: $CI_DEFAULT_BRANCH", f"BRANCH: {_yaml_string(_escape_for_gitlab(job.branch))}")
    text = _INSTALL.sub(lambda lines: items(*job.commands(lines[2])), text)
    return with_source(text, job.source, is_gitlab=True)


def is_unsafe(text: str) -> bool:
    """Says whether a workflow has a job that measures and can also write, as those of the first release had."""
    document = load_yaml(text) or {}
    jobs = document.get("jobs", document)  # GitLab's jobs are at the top level
    described = map(json.dumps, jobs.values() if isinstance(jobs, dict) else ())
    return any(_MEASURES.search(job) and _CAN_WRITE.search(job) for job in described)


def with_source(text: str, source: str | None, is_gitlab: bool) -> str:
    """Fills in a workflow's blank PERFBOARD_SOURCE."""
    escape = _escape_for_gitlab if is_gitlab else _escape_for_github
    return text.replace(NO_SOURCE, f"PERFBOARD_SOURCE: {_yaml_string(escape(source or ''))}", 1)


def _template(name: str) -> str:
    return resources.files("perfboard").joinpath(f"workflows/{name}").read_text(encoding="utf-8")


def _yaml_string(text: str) -> str:
    """Quotes a text as a JSON string, which YAML reads too."""
    return json.dumps(text, ensure_ascii=False)


def _escape_for_github(text: str) -> str:
    """Escapes `${{`, which GitHub evaluates wherever it stands, even in quotes."""
    return text.replace("${{", "${{ '${{' }}")


def _escape_for_gitlab(text: str) -> str:
    """Escapes `$`, since GitLab expands variables in a variable's value and in an artifact's path."""
    return text.replace("$", "$$")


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
    """Returns the pipeline's text with `path` added under `include`, or None if lines would have to change for that."""
    text = main.text or ""
    before = load_yaml(text)
    if before is None:
        return None
    if "include" not in before:
        edited = main.with_paragraph(f"include:\n  - local: {path}\n")
    elif start := _INCLUDE_LIST_START.search(text):
        edited = f"{text[: start.end()]}{start[1]}- local: {path}{main.newline}{text[start.end() :]}"
    else:
        return None
    expected = before | {"include": [{"local": path}, *before.get("include", [])]}
    return edited if load_yaml(edited) == expected else None
