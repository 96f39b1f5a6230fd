"""Wraps the private names of pytest that perfboard needs, so that a new release of pytest can break only this module.

`startup.py` imports it into every Python process that the benchmarks start, so it imports pytest only when it has to.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pytest

KNOWN_VERSIONS = "8.2 to 9.2"
_REWRITE_MODULE = "_pytest.assertion.rewrite"


def set_cache_folder(config: pytest.Config, folder: str) -> None:
    """Moves pytest's cache, which holds the user's `--last-failed` state. Call it before `pytest_configure`.

    The public `-o cache_dir=...` is an error in a project that has `-p no:cacheprovider` and `--strict-config`.
    """
    _require(config, "_inicache", "Config")["cache_dir"] = folder


def skip_assert_rewriting(pluginmanager: pytest.PytestPluginManager, package: str) -> None:
    """Keeps pytest from rewriting the asserts in a plugin's package, which would bypass its compiled bytecode.

    This only saves time, so it does nothing under `--assert=plain` or a pytest that lacks the private set.
    """
    getattr(pluginmanager.rewrite_hook, "_must_rewrite", set()).discard(package)


def redirect_rewritten_bytecode(finder: object, redirect: Callable[[str], str]) -> None:
    """Makes pytest's import hook keep its bytecode in `redirect(folder)`. It does nothing for any other finder."""
    if type(finder).__module__ == _REWRITE_MODULE:
        module: Any = sys.modules[_REWRITE_MODULE]
        original = _require(module, "get_cache_dir", _REWRITE_MODULE)
        module.get_cache_dir = lambda file: type(file)(redirect(str(original(file))))


def _require(owner: object, name: str, owner_name: str) -> Any:
    """Returns a private attribute, or raises pytest.UsageError if this release of pytest lacks it."""
    if hasattr(owner, name):
        return getattr(owner, name)
    import pytest

    raise pytest.UsageError(
        f"perfboard needs {owner_name}.{name}, which pytest {pytest.__version__} does not have; "
        f"install a version that is known to work ({KNOWN_VERSIONS}), or a newer perfboard"
    )
