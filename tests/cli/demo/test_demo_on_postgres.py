"""The demo's runs, stored in each database, give the same output and the same pages."""

import json
from collections import Counter

from plotly.io.json import to_json_plotly

from perfboard.analysis.project import Project
from perfboard.errors import PerfboardError
from perfboard.plugins.pages import dashboard_pages
from perfboard.store import ResultStore
from perfboard.ui import urls
from perfboard.ui.snapshot import ProjectSnapshot
from tests.cli.conftest import perfboard  # noqa: F401
from tests.compiler.support import needs_triton
from tests.ui.support import components

VISITS = 3  # to each page


def pages_of(store):
    snapshot, waiting, visits, found = (
        ProjectSnapshot(Project(store, *store.projects())),
        list(dashboard_pages()),
        Counter(),
        {},
    )
    first, last = snapshot.project.trend[0].sha, snapshot.project.trend[-1].sha
    waiting += [urls.compare(first, last), urls.history(1), urls.why(first, last, 1), urls.alert(1)]
    for url in waiting:
        path, _, search = url.partition("?")
        if path in dashboard_pages() and url not in found and visits[path] < VISITS:
            visits[path] += 1
            try:
                page = json.loads(to_json_plotly(dashboard_pages()[path].layout(snapshot, urls.parameters(search))))
            except PerfboardError:  # it needs parameters
                continue
            found[url] = page
            waiting += [part["props"]["href"] for part in components(page) if part["type"] == "A"]
    return found


@needs_triton
def test_output_and_pages_are_alike(postgres, demo_folder, perfboard, tmp_path):  # noqa: F811
    perfboard("db", "backup", "demo.db", "--db", demo_folder / ".perfboard" / "results.db")
    with ResultStore(tmp_path / "demo.db") as demo:
        runs = list(demo.each_run())
    # Its number depends on whether the machine's noise raised an alert before it.
    alerts = json.loads((demo_folder / "report.json").read_text())["alerts"]
    (number,) = (alert["id"] for alert in alerts if alert["commit"]["subject"] == "Smooth with the previous sample")
    outputs, pages = [], []
    for location in tmp_path / "own.db", postgres.new_database():
        with ResultStore(location) as store:
            store.add_all(runs)
            commands = ["alerts", "--all"], ["alerts", number], ["compare", runs[0].commit.sha, runs[-1].commit.sha]
            printed = [perfboard(*command, "--db", location, status=1).stdout for command in commands]
            outputs.append([*printed, perfboard("export", "--db", location).stdout])
            pages.append(pages_of(store))
    assert {url.partition("?")[0] for url in pages[0]} == set(dashboard_pages())
    assert outputs[0] == outputs[1]
    assert [url for url in pages[0] if pages[0][url] != pages[1].get(url)] == []
