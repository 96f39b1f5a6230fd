"""Takes apart pytest's node ids, `file::test`. The names of benchmarks and the paths of suites have that form too."""

from collections.abc import Collection


def file_of(nodeid: str) -> str:
    return nodeid.partition("::")[0]


def function_of(nodeid: str) -> str:
    """Returns the name of a test's function, without its class and its parameters."""
    return nodeid.partition("::")[2].partition("[")[0].rpartition("::")[2]


def with_file(nodeid: str, file: object) -> str:
    """Returns the id of the same test in another file."""
    _, separator, inside = nodeid.partition("::")
    return f"{file}{separator}{inside}"


def enclosing_id(name: str, among: Collection[str]) -> str | None:
    """Returns the longest `::` prefix of `name` that is in `among`, or None.

    That is the benchmark itself, or the test that gives it as one of several results, or its module. For example,
    `a.py::test::part` is enclosed by `a.py::test`, and then by `a.py`.
    """
    while name and name not in among:
        name = name.rpartition("::")[0]
    return name or None
