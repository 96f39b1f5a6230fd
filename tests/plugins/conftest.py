import itertools
import os
import sys
import textwrap

import pytest

from perfboard.plugins.registry import registry
from perfboard.runner import plugin_warnings
from tests.cli.conftest import perfboard  # noqa: F401
from tests.cli.histories import History

HEADER = "import sys\nfrom perfboard.plugins import Offer, hookimpl\n"
_serial = itertools.count()


@pytest.fixture
def site(tmp_path_factory, monkeypatch):
    """A folder of installed packages, for this process and for those that it starts."""
    folder = tmp_path_factory.mktemp("site")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, (str(folder), os.environ.get("PYTHONPATH")))))
    registry.cache_clear()
    plugin_warnings.issued.clear()
    yield folder
    registry.cache_clear()
    plugin_warnings.issued.clear()
    for name in [name for name, module in sys.modules.items() if str(folder) in str(vars(module).get("__file__"))]:
        del sys.modules[name]


@pytest.fixture
def install(site, monkeypatch):
    """Leaves what pip would of a plugin of one module. Each keyword is a hook, and what it returns."""

    def plugin(name, source="", **hooks):
        module = f"plugin_{next(_serial)}"
        offers = "".join(f"\n@hookimpl\ndef perfboard_{kind}(): return {answer}" for kind, answer in hooks.items())
        (site / f"{module}.py").write_text(HEADER + textwrap.dedent(source) + offers)
        (about := site / f"{module}-2.0.dist-info").mkdir()
        (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}-package\nVersion: 2.0\n")
        (about / "entry_points.txt").write_text(f"[perfboard]\n{name} = {module}\n")
        monkeypatch.syspath_prepend(site)  # which drops Python's listing of the folder
        registry.cache_clear()

    return plugin


@pytest.fixture
def history(tmp_path, monkeypatch):
    return History(tmp_path, monkeypatch)
