"""The package versions that a run records, and when two runs count as having the same."""

import re
from collections.abc import Mapping


def package_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def is_same_toolchain(one: Mapping[str, str], other: Mapping[str, str], project: str) -> bool:
    """Jobs install different tools, so only what both have counts; an imported run may list nothing.

    The project's own version is left out, since it may come from the commit.
    """
    shared = (one.keys() & other.keys()) - {package_name(project)}
    return bool(shared) and all(one[name] == other[name] for name in shared)
