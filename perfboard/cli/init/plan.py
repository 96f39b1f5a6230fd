"""Decides what `perfboard init` writes, and what is left for the user to do."""

import dataclasses
import os
import shlex
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import tomlkit

from perfboard.cli.init import workflows
from perfboard.cli.init.files import FileChange, NewBranch, TextFile, load_yaml
from perfboard.cli.init.project import (
    ProjectFolder,
    find_branch,
    find_python,
    find_suites,
    has_native_code,
    install_commands,
    requires_perfboard,
)
from perfboard.cli.init.source import installed_source, parse_source
from perfboard.config import SETTINGS_FILE, Config
from perfboard.errors import PerfboardError
from perfboard.runner.git.commands import try_git
from perfboard.runner.git.commit_urls import commit_url
from perfboard.runner.git.history import tip_of

_FIRST_BENCHMARK = "benchmarks/test_first_benchmark.py"
_FIRST_BENCHMARK_TEXT = '''\
"""A first benchmark. Put a call of your own code in the place of `sorted`."""

import pytest

pytest.importorskip("perfboard")  # so that the other tests still run without it


def test_sort(perf):
    result = perf(sorted, range(10_000, 0, -1))  # timed
    perf.record("items", len(result), unit="count", better="lower", exact=True)  # any change is flagged
'''
_GITLAB_MAIN = ".gitlab-ci.yml"
_OTHER_TOOLS_RESULTS = ".benchmarks", ".asv/results"


@dataclass(frozen=True)
class InitOptions:
    """Holds the flags of `perfboard init`. Whatever is None or empty is worked out from the project."""

    suites: Sequence[str] = ()
    branch: str | None = None
    ci: str | None = None
    source: str | None = None
    install: Sequence[str] = ()
    shards: int = 1


class InitPlan:
    """Works out the files and branches to write, and the user's next steps. Nothing changes until `write` is called."""

    def __init__(self, config: Config, options: InitOptions) -> None:
        self._config, self._options, self._project = config, options, ProjectFolder.at(config.root)
        self.choices: dict[str, str] = {}  # the values that were worked out, by name, for the user to check
        self.changes: list[FileChange] = []
        self.branches: list[NewBranch] = []
        self.kept: dict[Path, str] = {}  # the files that are there already, and why they stay
        self.next_steps: list[str] = []
        self._last_steps: list[str] = []  # steps to take on GitLab, once the files are pushed

        ci = options.ci or self._find_ci()
        if ci == "none" and (options.source is not None or options.install or options.shards > 1):
            raise PerfboardError("--source, --install and --shards are for a workflow, so leave out --ci none")
        if ci == "gitlab" and options.shards > 1:
            raise PerfboardError("--shards is for GitHub's workflow; on GitLab, give `perfboard run` --shard by hand")
        self._branch = self._choose_branch()
        self._plan_settings()
        if ci != "none":
            self._plan_workflows(ci)
        if self.changes:
            self._add_usual_steps(ci)
        self.next_steps += self._last_steps

    def write(self) -> None:
        for change in self.changes:
            change.check()
        for change in self.changes:
            change.write()
        for branch in self.branches:
            branch.write()

    def _find_ci(self) -> str:
        host = urlsplit(commit_url(self._config) or "").hostname or ""
        has_pipeline = (self._project.top / _GITLAB_MAIN).exists()
        return "gitlab" if "gitlab" in host or (has_pipeline and host != "github.com") else "github"

    def _choose_branch(self) -> str | None:
        root, given = self._project.root, self._options.branch
        if given is None:
            return self._config.branch or find_branch(self._project)
        if not given or not (tip_of(root, given) or given == try_git(root, "branch", "--show-current")):
            raise PerfboardError(f"there is no branch {given!r}, here or at origin; `git branch --all` lists them")
        return given

    def _given_suites(self) -> list[str]:
        suites = []
        for suite in self._options.suites:
            path = Path(suite).resolve()
            if suite.startswith("@"):
                suites.append(suite)
            elif not suite or not path.exists():
                raise PerfboardError(f"there is no suite at {suite!r}; name a folder or a module of benchmarks")
            elif not path.is_relative_to(self._project.root):
                raise PerfboardError(f"{suite} is outside the project; name a suite in {self._project.root}")
            else:
                suites.append(path.relative_to(self._project.root).as_posix())
        return list(dict.fromkeys(suites))

    def _plan_settings(self) -> None:
        """Plans `[tool.perfboard]`, unless the project has it."""
        file, suites = TextFile.read(self._project.root / SETTINGS_FILE), self._given_suites()
        existing = self._project.setting("tool", "perfboard")
        if existing is not None:
            self._keep_settings(file, existing, suites)
            return
        suites = suites or find_suites(self._project) or self._plan_first_benchmark()
        settings = {"project": self._project_name(), "suites": suites, "branch": self._branch}
        if has_native_code(self._project):
            settings["setup"] = "pip install ."
        settings = {name: value for name, value in settings.items() if value}
        self.choices |= {name: _toml(value) for name, value in settings.items()}
        lines = [f"{name} = {_toml(value)}\n" for name, value in settings.items()]
        text = file.with_paragraph("[tool.perfboard]\n" + "".join(lines))
        try:
            tomllib.loads(text)
        except tomllib.TOMLDecodeError:
            raise PerfboardError(f"{file.path} has `tool = ...`; write that as [tool.NAME] tables first") from None
        self.changes.append(FileChange(file, text, "[tool.perfboard]"))

    def _keep_settings(self, file: TextFile, existing: object, suites: list[str]) -> None:
        if not isinstance(existing, dict):
            raise PerfboardError(f"{file.path}: tool.perfboard is not a table; remove it, and run this again")
        self.kept[file.path] = "it has [tool.perfboard]"
        for name, value in ("suites", suites), ("branch", self._options.branch):
            if value and value != existing.get(name):
                self.next_steps.append(f"Set {name} = {_toml(value)} under [tool.perfboard].")
        if not (suites or self._config.suites):
            found = find_suites(self._project)
            example = _toml(found or ["benchmarks"])
            self.next_steps.append(f"Say where the benchmarks are under [tool.perfboard], as in suites = {example}.")

    def _project_name(self) -> str:
        """Returns the name to put in the settings, so that renaming the package later does not start a new history."""
        has_runs = "://" in self._config.db or Path(self._config.db).exists()
        if has_runs or self._project.setting("project", "name"):
            return self._config.project
        return self._project.root.name

    def _plan_first_benchmark(self) -> list[str]:
        file = TextFile.read(self._project.root / _FIRST_BENCHMARK)
        if file.text is None:
            self.changes.append(
                FileChange(file, _FIRST_BENCHMARK_TEXT, "a first benchmark, since the project has none")
            )
            self.next_steps.append(f"Make {os.path.relpath(file.path)} call your own code.")
        return [file.path.parent.name]

    def _plan_workflows(self, ci: str) -> None:
        project, options = self._project, self._options
        commands = [command.replace("\r\n", "\n").strip() for command in options.install]
        job = workflows.CiJob(
            python=find_python(project),
            install=tuple(filter(None, commands) if commands else install_commands(project)),
            source=installed_source(project) if options.source is None else parse_source(options.source, project),
            is_perfboard_first=requires_perfboard(project),
            branch=self._branch,
            folder=project.folder,
        )
        for text in *job.install, job.source or "", job.branch or "", job.folder:
            if not text.replace("\n", "").replace("\t", "").isprintable():
                raise PerfboardError(f"{text!r} has a character that a workflow cannot hold; leave it out")
        if ci == "github":
            texts = workflows.github_files(job, options.shards)
            self._plan_files(texts, job, is_gitlab=False)
            self._ask_to_replace_unsafe(list(texts))
        else:
            self._plan_gitlab(job)

    def _plan_gitlab(self, job: workflows.CiJob) -> None:
        files, top = workflows.gitlab_files(job), self._project.top
        self._plan_files({files.path: files.jobs}, job, is_gitlab=True)
        if self._ask_to_replace_unsafe([files.path]):
            return
        self._plan_include(TextFile.read(top / _GITLAB_MAIN), files)
        branch = files.schedule_branch
        if tip_of(top, branch) is None:
            self.branches.append(NewBranch(top, branch, _GITLAB_MAIN, files.schedule, "the nightly's pipeline"))
            self._last_steps += [
                f"Run `git push origin {branch}`. On GitLab, protect that branch and add a pipeline schedule for it. "
                "It has none of your jobs, so the schedule runs only the nightly.",
                "Add PERFBOARD_PUSH_TOKEN: a masked, protected variable with the environment scope perfboard, "
                "which holds an access token with the role Developer and the scope write_repository.",
            ]

    def _ask_to_replace_unsafe(self, paths: list[str]) -> bool:
        """Returns whether any of these workflows is there and unsafe. They work together, so all must be replaced."""
        there = [file for path in paths if (file := TextFile.read(self._project.top / path)).text is not None]
        if not any(workflows.is_unsafe(file.text or "") for file in there):
            return False
        names = ", ".join(os.path.relpath(file.path) for file in there)
        self.next_steps.append(f"Delete {names}, and run this again: benchmarks there can take a token that writes.")
        return True

    def _plan_files(self, texts: dict[str, str], job: workflows.CiJob, is_gitlab: bool) -> None:
        """Plans the workflows in `texts`, by path. In a file that is there, only a blank source is ever filled in."""
        lacks_source = False
        for path, text in texts.items():
            file = TextFile.read(self._project.top / path)
            lacks_source |= not job.source and workflows.NO_SOURCE in (file.text or text)
            if file.text is None:
                self.changes.append(FileChange(file, text, "a workflow"))
                self._note_choices(job)
            elif job.source and workflows.NO_SOURCE in file.text:
                filled = workflows.with_source(file.text, job.source, is_gitlab)
                self.changes.append(FileChange(file, filled, "PERFBOARD_SOURCE"))
            elif load_yaml(file.text) == load_yaml(text):  # comments and layout aside
                self.kept[file.path] = "it is up to date"
            else:
                self.kept[file.path] = "it differs from what this would write; delete it for a new one"
        if lacks_source:
            self.next_steps.append(
                "Say where CI gets perfboard: `perfboard init --source git+URL@COMMIT` fills in PERFBOARD_SOURCE. "
                "Until then the jobs fail: perfboard is in no package index, and CI cannot reach this copy's source."
            )
        elif self.changes and job.source and job.source.startswith("git+ssh:"):
            self.next_steps.append("Give CI an SSH key for PERFBOARD_SOURCE, or change that to a git+https address.")

    def _note_choices(self, job: workflows.CiJob) -> None:
        self.choices["CI's Python"] = job.python
        self.choices["CI installs"] = "; ".join(job.install) or "only perfboard: the project declares no requirements"
        self.choices["CI's perfboard"] = job.source or "not known"

    def _plan_include(self, main: TextFile, files: workflows.GitLabFiles) -> None:
        """Plans the edit of the project's .gitlab-ci.yml that includes perfboard's jobs."""
        is_included = workflows.includes(main, files.path)
        text = main.text if is_included else workflows.with_include(main, files.path)
        if text is None:
            self.kept[main.path] = "it has a form that this does not edit"
            self.next_steps.append(f"Add `- local: {files.path}` to the list under `include:` in {_GITLAB_MAIN}.")
        elif workflows.has_no_jobs(main):
            text = dataclasses.replace(main, text=text).with_paragraph(files.first_pipeline)
            self.changes.append(FileChange(main, text, "a pipeline for the check"))
            if main.text is None:
                self.next_steps.append(
                    f"If the project uses Auto DevOps or another CI file, leave out the new {_GITLAB_MAIN}, "
                    f"and include {files.path} from your own pipeline."
                )
        elif is_included:
            self.kept[main.path] = f"it includes {files.path}"
        else:
            self.changes.append(FileChange(main, text, "an include"))
            self.next_steps.append(
                "See that a job of yours runs for merge requests or their branches: the check only joins "
                "pipelines that run anyway."
            )

    def _add_usual_steps(self, ci: str) -> None:
        self.next_steps.append("Commit these files.")
        self.next_steps.append("Record the benchmarks with `perfboard run`.")
        for folder in _OTHER_TOOLS_RESULTS:
            if any((self._project.root / folder).rglob("*.json")):
                shown = shlex.quote(os.path.relpath(self._project.root / folder))
                self.next_steps.append(f"Bring in the earlier results with `perfboard import {shown}`.")
        if ci != "none":
            self.next_steps.append("Push, and start the nightly's history with `perfboard sync --init`.")


def _toml(value: Any) -> str:
    text: str = tomlkit.item(value).as_string()
    if text != text.encode(errors="replace").decode():  # a file's name that is not UTF-8 has lone surrogates
        raise PerfboardError(f"the name {value!r} is not in UTF-8; rename it")
    return text
