"""Turns `@NAME`, wherever the path of a suite may stand, into the path that a plugin offers under that name."""

import dataclasses
import os
import re
from collections.abc import Iterable
from pathlib import Path

from perfboard.config import Config
from perfboard.plugins.registry import registry

_NAMED_SUITE = re.compile(r"@([A-Za-z][\w-]*)(::.*)?")  # git's own uses of @, such as @~2, have no letter after it


def resolve_suite_names(suites: Iterable[str], folder: Path = Path()) -> list[str]:
    """A file in `folder` that has such a name stays a file."""
    return [
        os.path.abspath(registry().named("suites", named[1]).value) + (named[2] or "")
        if (named := _NAMED_SUITE.fullmatch(suite)) and not (folder / f"@{named[1]}").exists()
        else suite
        for suite in suites
    ]


def with_resolved_suites(config: Config) -> Config:
    return dataclasses.replace(config, suites=tuple(resolve_suite_names(config.suites, config.root)))
