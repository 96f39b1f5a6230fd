"""Opens a store's project with all that analysis needs from above: settings, git and plugins."""

import functools

from perfboard.analysis.project import Project, is_configured
from perfboard.config import Config
from perfboard.plugins.detectors import detectors_for
from perfboard.plugins.registry import registry
from perfboard.runner.git import commands
from perfboard.store import ResultStore


def open_project(store: ResultStore, name: str, config: Config) -> Project:
    """With the settings and the git history of the current folder, if it is this project's."""
    if not is_configured(name, config):
        return Project(store, name, detectors=detectors_for)
    if config.policy.detectors:
        registry().require("detectors", config.policy.detectors)
    in_git = functools.partial(commands.first_parents, config.root)
    return Project(store, name, config.branch, in_git, config.policy, detectors_for)
