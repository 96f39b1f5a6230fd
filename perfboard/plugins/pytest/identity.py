"""Works out what identifies a benchmark from run to run: its name, parameters, version and fingerprint.

The *version* is a number that the user raises when a benchmark starts to do other work. The *fingerprint* is a hash of
the test's source, which shows that it was edited.
"""

import ast
import enum
import functools
import inspect
import json
import math
import numbers
import os
import textwrap
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

import pytest

from perfboard.config import find_root
from perfboard.results.json import canonical_json, digest
from perfboard.results.model import ADDRESS, MAX_NUMBER
from perfboard.runner.secrets import Secrets, suffixes

MAX_PARAMETER_TEXT = 200  # anything longer is data, not a label


class Siblings:
    """Holds the tests of one module or class, and the secrets that were known when they were collected.

    A masked name depends only on these, so it is the same whichever tests are selected, and whatever they do to the
    environment. It must not depend on a secret's value, so the names that masking makes alike are numbered.
    """

    def __init__(self, nodes: Iterable[object], secrets: Secrets) -> None:
        self.items, self.secrets = [node for node in nodes if isinstance(node, pytest.Item)], secrets
        for item in self.items:
            item.stash.setdefault(_SIBLINGS, self)  # the session later reports the tests selected by id again

    @functools.cached_property
    def masked_names(self) -> dict[pytest.Item, str]:
        names = [_masked_name(item, self.secrets) for item in self.items]
        return {item: name + suffix for item, name, suffix in zip(self.items, names, suffixes(names), strict=True)}


_SIBLINGS = pytest.StashKey[Siblings]()


def siblings(item: pytest.Item) -> Siblings:
    """Returns a test's siblings. A test that a plugin has added after collection is alone."""
    return item.stash.get(_SIBLINGS, None) or Siblings([item], Secrets.in_environment())


def marker_settings(item: pytest.Item) -> dict[str, Any]:
    """Returns the `version` and `id` that the test's `perf` markers give. Raises ValueError if they are wrong.

    For each setting, the test's own marker outranks its class's and its module's.
    """
    settings: dict[str, Any] = {}
    for marker in item.iter_markers("perf"):
        if marker.args or set(marker.kwargs) - {"version", "id"}:
            raise ValueError("the perf marker takes only the keywords version and id")
        settings = {**marker.kwargs, **settings}
    version, name = settings.get("version", 1), settings.get("id", "unnamed")
    if type(version) is not int or not 0 <= version <= MAX_NUMBER:
        raise ValueError(f"the perf marker's version must be a whole number, not {version!r}")
    if not isinstance(name, str) or not name:
        raise ValueError(f"the perf marker's id must be text, not {name!r}")
    return settings


def id_from_root(nodeid: str, config: pytest.Config) -> str:
    """Returns a pytest id that starts at the project's root.

    Without a configuration file, pytest's own ids start at the current folder.
    """
    root = None if config.inipath else find_root(config.rootpath)
    folders = config.rootpath.resolve().relative_to(root).parts if root else ()
    return "/".join([*folders, nodeid])


def usable_settings(item: pytest.Item) -> dict[str, Any]:
    """Returns the marker's settings, or none if they are wrong, which the test's set-up reports."""
    try:
        return marker_settings(item)
    except ValueError:
        return {}


def benchmark_name(item: pytest.Item) -> str:
    """Returns the test's id, or the one that its marker declares, with any secret masked."""
    name, group = _name(item), siblings(item)
    return name if _masked_name(item, group.secrets) == name else group.masked_names[item]


def _masked_name(item: pytest.Item, secrets: Secrets) -> str:
    test, bracket, case = _name(item).partition("[")
    for name, value in _raw_parameters(item).items():
        # Only the parameter itself shows where a password ends in the id, or that a short value is one.
        if isinstance(value, str) and value in case:
            case = case.replace(value, secrets.mask_parameter(name, value))
    return secrets.mask_name(test + bracket + case)


def _name(item: pytest.Item) -> str:
    callspec, declared = getattr(item, "callspec", None), usable_settings(item).get("id")
    if declared is None:
        name = id_from_root(item.nodeid, item.config)
    else:
        name = f"{declared}[{callspec.id}]" if callspec else declared
    name = _as_in_checkout(name)
    if callspec and ADDRESS.search(name):  # addresses differ in every process; positions tell the cases apart instead
        return f"{ADDRESS.sub('', name)}#{'-'.join(map(str, callspec.indices.values()))}"
    return name


def parameters(item: pytest.Item) -> dict[str, Any]:
    """Returns the test's parameters in JSON's types, with any secret masked."""
    given = _raw_parameters(item)
    described = {name: _stable_value(value, 0) for name, value in given.items()}
    labels = {
        name: value if len(canonical_json(value)) <= MAX_PARAMETER_TEXT else _type_label(given[name])
        for name, value in described.items()
    }
    return siblings(item).secrets.mask_parameters(labels)


def secrets_of(item: pytest.Item) -> Secrets:
    """Returns the secrets that were known when the test was collected, and the credentials in its parameters."""
    return siblings(item).secrets | Secrets.in_parameters(_raw_parameters(item))


def _raw_parameters(item: pytest.Item) -> dict[str, Any]:
    return item.callspec.params if hasattr(item, "callspec") else {}


def _stable_value(value: Any, depth: int) -> Any:
    """Returns a parameter in JSON's types, in a form that is the same in every process."""
    if isinstance(value, enum.Enum):
        return value.name
    if value is None or isinstance(value, bool | str):
        return _as_in_checkout(value) if isinstance(value, str) else value
    if isinstance(value, numbers.Integral) and hasattr(value, "__index__"):  # NumPy's time spans have none
        return int(value) if int(value).bit_length() < 256 else _type_label(value)
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, list | tuple | set | frozenset | dict) and depth < 4 and len(value) <= MAX_PARAMETER_TEXT:
        if isinstance(value, dict):
            return {str(_stable_value(key, depth + 1)): _stable_value(item, depth + 1) for key, item in value.items()}
        items = [_stable_value(item, depth + 1) for item in value]
        return items if isinstance(value, list | tuple) else sorted(items, key=canonical_json)
    if isinstance(value, PurePath):
        return value.name  # the folder differs from checkout to checkout
    if inspect.isroutine(value) or inspect.isclass(value):
        return value.__name__
    if type(value).__name__.lower().endswith(("dtype", "device")):
        return str(value)
    return _type_label(value)


def _as_in_checkout(text: str) -> str:
    """Replaces a worktree's path in a text by the checkout's, so that a benchmark has one name at every commit."""
    plan = json.loads(os.environ["PERFBOARD_SIDE"]) if os.sep in text and "PERFBOARD_SIDE" in os.environ else None
    return text.replace(plan["tree"], plan["checkout"]) if plan else text


def _type_label(value: object) -> str:
    return f"<{type(value).__name__}>"


def fingerprint(item: pytest.Item) -> str:
    """Returns a hash of the test's body and of its `benchmark` mark's timing options, or "" if it has no source.

    Formatting, comments and the docstring do not change it.
    """
    body, mark = _fingerprint(getattr(item, "function", None)), item.get_closest_marker("benchmark")
    timing = {name: _stable_value(value, 0) for name, value in mark.kwargs.items() if name != "group"} if mark else {}
    return digest([body, timing])[:16] if body and timing else body


@functools.lru_cache(16)  # the cases of a parametrized test come one after another
def _fingerprint(function: Any) -> str:
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, TypeError, SyntaxError):
        return ""
    if not isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef):
        return ""
    body = definition.body if ast.get_docstring(definition) is None else definition.body[1:]
    return digest(_syntax_shape(body))[:16]


def _syntax_shape(node: Any) -> Any:
    """Returns a syntax tree as plain data. Unlike `ast.dump` it leaves out empty fields, in which Pythons differ."""
    if isinstance(node, list):
        return [_syntax_shape(item) for item in node]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        return [
            "f",
            *(_syntax_shape(part) for part in node.values if not (isinstance(part, ast.Constant) and part.value == "")),
        ]
    if isinstance(node, ast.AST):
        return [
            type(node).__name__,
            {name: _syntax_shape(value) for name, value in ast.iter_fields(node) if value not in (None, [])},
        ]
    return node
