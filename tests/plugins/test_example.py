"""The example plugin, really installed and then used."""

import shutil
import subprocess
import sys

import perfboard as package
from perfboard.server import app as server
from tests.cli.histories import as_json
from tests.paths import ROOT
from tests.ui.support import Page

EXAMPLE = ROOT / "examples" / "perfboard-example"


def test_it_adds_a_metric_an_importer_and_a_page(perfboard, site, history, tmp_path_factory, monkeypatch):
    source = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("source") / "example")  # building writes beside it
    offline = "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, "--target", site, source], check=True)
    monkeypatch.syspath_prepend(site)
    (listed,) = [plugin for plugin in as_json(perfboard, "plugins") if not plugin["built_in"]]
    assert [(offer["name"], offer["status"]) for offer in listed["offers"]] == [
        ("max_rss", "ok"),
        ("go", "ok"),
        ("slowest", "ok"),
    ]

    history.add()
    perfboard("run")
    perfboard("import", EXAMPLE / "bench.txt")
    with package.open() as store:
        assert (store.results(metric="max_rss")["value"] > 1e6).tolist() == [True, True]
        values = store.results("BenchmarkTotal-8").set_index("metric")["value"].to_dict()
    assert values == {"time": 6.1e-7, "allocated": 96, "allocations": 2}

    apps = []
    monkeypatch.setattr(server, "refuse_other_sites", lambda app, *rest: apps.append(app))
    monkeypatch.setattr("waitress.server.BaseWSGIServer.run", lambda self: self.close())
    perfboard("serve", "--port=0")
    page = Page(type("App", (), {"server": apps[0]}), "/slowest")
    cells = [cell["children"] for cell in page.all("Td")]
    assert cells == ["BenchmarkEncode/large-8", "1.25", "BenchmarkTotal-8", "0.00061"]
