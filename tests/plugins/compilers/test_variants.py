"""Two variants of one commit, side by side."""

import json

import pytest

from perfboard.results import Status
from perfboard.store import ResultStore
from perfboard.ui import urls
from tests.cli.conftest import perfboard  # noqa: F401
from tests.made import exact, result, run, sha, timed
from tests.ui.support import Page, dashboard


def measurement(commit, variant, dispatches, *more, compiler="inductor"):
    own = result(exact(dispatches), timed(1e-3), compiler=compiler, artifacts={"code": f"{dispatches} kernels\n"})
    return run(commit, own, *more, variant=variant, packages={"torch": variant or "1"})


@pytest.fixture
def db(tmp_path):
    with ResultStore(tmp_path / "db") as store:
        store.add(measurement(0, "old", 5))
        store.add(measurement(1, "old", 2, result(exact(1), name="lost"), result(exact(7, "gone"), name="other")))
        store.add(
            measurement(1, "new@2", 3, result(name="lost", status=Status.SKIPPED), result(exact(1), name="other"))
        )
        store.add(measurement(1, "", 1, compiler="perfboard"))
    return tmp_path / "db"


@pytest.fixture
def compared(perfboard, db):  # noqa: F811
    def compare(base, head, status):
        document = json.loads(perfboard("compare", base, head, "--db", db, "--format", "json", status=status).stdout)
        rows = {(r["benchmark"], r["metric"]): (r["base"], r["head"], r["verdict"]) for r in document["rows"]}
        return rows, document

    return compare


def test_the_series_of_two_variants_meet(compared):
    rows, document = compared("old", "new@2", 1)
    assert rows == {
        ("bench", "dispatches"): (2, 3, "worse"),
        ("bench", "time"): (1e-3, 1e-3, "same"),
        ("other", "dispatches"): (None, 1, "new"),
        ("other", "gone"): (7, None, "removed"),
    }
    assert [(outcome["benchmark"], outcome["status"]) for outcome in document["outcomes"]] == [("lost", "skipped")]
    assert compared(*(document[side]["runs"][0][:8] for side in ("base", "head")), 1)[0] == rows
    assert compared("main@old", f"{sha(1)[:8]}@new@2", 1)[0] == rows


@pytest.mark.parametrize(
    ("base", "head", "values"),
    [
        (f"{sha(0)}@old", "main@new@2", (5, 3, "better")),
        (f"{sha(0)}@old", "main", (5, 2, "better")),  # the same variant at another commit
        ("main@old", "main", (2, 1, "better")),  # at the same commit, the runs without one, of another compiler
        ("new@2", "main@", (3, 1, "better")),
    ],
)
def test_a_side_without_a_variant_takes_the_one_that_fits(compared, base, head, values):
    assert compared(base, head, 0)[0]["bench", "dispatches"] == values


def test_a_variant_that_is_not_there_is_named(perfboard, db):  # noqa: F811
    assert "the variants are old, new@2" in perfboard("compare", "main@x", "old", "--db", db, status=2).output
    assert "has no run of variant new@2" in perfboard("compare", f"{sha(0)}@new@2", "old", "--db", db, status=2).output


def test_the_dashboard_compares_them_and_says_why(db, perfboard):  # noqa: F811
    with ResultStore(db) as store:
        app = dashboard(store)
        page = Page(app, urls.address("/compare", base_variant="old", head_variant="new@2"))
        assert f"From {sha(1)[:8]}@old to {sha(1)[:8]}@new@2" in page.text
        row = page.all("AgGrid")[0]["rowData"][0]
        assert row["dispatches"][0]["text"] == "2 → 3"
        why = Page(app, row["verdict"][-1]["href"]).text
        assert "rose from 2 to 3" in why and "torch old → new@2" in why
    assert "rose from 2 to 3" in perfboard("compare", "old", "new@2", "--db", db, "--format", "html", status=1).stdout
