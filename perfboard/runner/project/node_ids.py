"""pytest's ids, `file::test`, which benchmarks' names and the paths of suites follow too."""

from collections.abc import Collection


def file_of(nodeid: str) -> str:
    return nodeid.partition("::")[0]


def with_file(nodeid: str, file: object) -> str:
    """The same test, in another file."""
    _, separator, inside = nodeid.partition("::")
    return f"{file}{separator}{inside}"


def enclosing_id(name: str, among: Collection[str]) -> str | None:
    """`name`, or the test that gives it as one of several results, or the module that stands for it."""
    while name and name not in among:
        name = name.rpartition("::")[0]
    return name or None
