"""Keeps a pull request from being judged by settings that it has loosened itself."""

import dataclasses

from perfboard.config import SETTINGS_FILE, Config, load_config, parse_config
from perfboard.errors import PerfboardError
from perfboard.runner.errors import GitError
from perfboard.runner.git import isolated, resolve


def settings_at(config: Config, commit: str) -> Config:
    """The project's settings at a commit. They are the defaults if it has none, or none that can be read."""
    try:
        return parse_config(config.root, isolated(config.root, "cat-file", "blob", f"{commit}:./{SETTINGS_FILE}"))
    except (GitError, PerfboardError):
        return parse_config(config.root, b"")


def no_looser_than(config: Config, commit: str | None) -> Config:
    """The head's settings, made at least as strict as those at `commit`, if the repository has that.

    A budget that was given by a flag stays.
    """
    if commit is None or resolve(config.root, commit) is None:
        return config
    base = settings_at(config, commit)
    is_flagged = config.budget != load_config(config.root).budget
    named = (*(config.collectors or ()), *(base.collectors or ()))
    return dataclasses.replace(
        config,
        policy=dataclasses.replace(config.policy, before=base.policy),
        budget=config.budget if is_flagged else max(config.budget, base.budget),
        collectors=tuple(dict.fromkeys(named)) if base.collectors else config.collectors,
    )
