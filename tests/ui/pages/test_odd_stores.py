"""The overview, the alerts and the runs, followed link by link through stores that are not tidy."""

import dataclasses
import json

import numpy as np
import pytest
from plotly.io.json import to_json_plotly

from perfboard.analysis.project import Project
from perfboard.plugins.pages import dashboard_pages
from perfboard.results import Status
from perfboard.store import ResultStore
from perfboard.ui import urls
from perfboard.ui.snapshot import ProjectSnapshot
from tests.analysis.support import Nightly, at, counts, noisy, timings
from tests.made import commit, exact, result, run
from tests.ui.support import components

FAILED = result(status=Status.FAILED, reason="it broke")
STORES = {
    "only failures": (lambda: [at(0, FAILED), at(1, FAILED)], "it broke"),
    "no results": (lambda: [at(0)], "nothing ran"),
    "no build": (lambda: [*counts(1), at(1, problem="make failed")], "make failed"),
    "no commit": (lambda: [run(None, result(exact(1)), branch=None)], "no commit"),
    "local edits": (lambda: [run(0, result(exact(1)), dirty=True, branch=None)], "local edits"),
    "extreme values": (lambda: counts(-5, 0, 1e-300, 1e300, 0), "from 0"),
    "a gap": (lambda: counts(1, None, None, 2), "3 commits could be the cause"),
    "rebased": (lambda: [*counts(1, 1, 2), run(commit(7, parent=1), result(exact(1)))], "withdrawn"),
    "unstable": (lambda: [*counts(1, 1), *counts(2, start=1)], "was both 1 and 2"),
    "a shift": (lambda: timings(noisy([[1] * 12 + [1.5] * 8] * 12)), "the whole suite"),
    "gone": (
        lambda: [at(n, *(result(exact(1), name=f"a.py::{k}") for k in "ab"[: 2 - n]), scope=("a.py",)) for n in (0, 1)],
        "disappeared",
    ),
    "many suites": (lambda: [at(0, *(result(exact(1), name=f"s{n:02}.py::t") for n in range(13)))], "s12.py"),
    "many runs": (lambda: counts(*np.ones(26)), "26 to 26 of 26"),
    "many failures": (lambda: [at(0, *(dataclasses.replace(FAILED, benchmark=f"b{n}") for n in range(11)))], "✗ b10"),
}


@pytest.mark.parametrize(("runs", "said"), STORES.values(), ids=STORES)
def test_every_link_leads_to_a_page(runs, said):
    with ResultStore(":memory:") as store:
        Nightly(store).each(runs(), at_once=3 if said == "withdrawn" else 100)
        snapshot, waiting, texts = ProjectSnapshot(Project(store, "p")), ["/", "/runs"], {}
        while waiting:
            path, _, search = (url := waiting.pop()).partition("?")
            if url not in texts and path in ("/", "/alert", "/runs", "/run"):
                page = json.loads(to_json_plotly(dashboard_pages()[path].layout(snapshot, urls.parameters(search))))
                texts[url] = json.dumps(page, ensure_ascii=False)
                waiting += [part["props"]["href"] for part in components(page) if part["type"] == "A"]
    assert any(said in text for text in texts.values())
    assert [url for url, text in texts.items() if "There is no" in text or '"nan' in text.lower()] == []
