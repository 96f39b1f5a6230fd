"""Tests the cards of a benchmark's profiles."""

from dataclasses import replace

from perfboard.analysis.views.profiles import call_tree
from perfboard.results.blame import Hunk
from perfboard.results.profile import Cost, ProfiledFunction, Stack
from perfboard.store import ResultStore
from perfboard.ui import urls
from perfboard.ui.why import profiles, rendering
from tests.made import result, run, sha, timed
from tests.report.profiles import fill_shop, shop_profile
from tests.ui.files import SUBJECT, Document
from tests.ui.support import Page, dashboard


def why_page(path, base=19, head=20):
    with ResultStore(path) as store:
        return Page(dashboard(store), urls.why(sha(base), sha(head), 1))


def test_the_frames_have_both_sides_costs_and_follow_their_callers():
    data = profiles.flame_data(Cost.TIME, call_tree([shop_profile(), shop_profile(4)]), [("shop/cart.py", "total")])
    assert [frame[0] for frame in data["frames"]] == [-1, 0, 1, 2, 3]
    _, function, *costs = data["frames"][2]
    assert data["functions"][function] == ("total", "shop/cart.py:41", 1)
    assert costs == [[0.0016, 0.0046], "+3 ms", "1.6 ms → 4.6 ms"]


def test_a_large_profile_keeps_its_costliest_frames(monkeypatch):
    monkeypatch.setattr(profiles, "MAX_FRAMES", 4)
    functions = tuple(ProfiledFunction(f"f{number}") for number in range(50))
    stacks = tuple(Stack((0, number), number) for number in range(1, 50))
    data = profiles.flame_data(Cost.TIME, call_tree([replace(shop_profile(), functions=functions, stacks=stacks)]), [])
    assert [name for name, *_ in data["functions"][1:]] == ["f0", "f49", "f48"]


def test_a_hunk_has_the_heads_line_numbers_and_marks_the_guilty_line():
    hunk = Hunk("a.txt", 11, ["@@ -9,2 +10,2 @@", " kept", "-old", "+new", "@@ -30 +31 @@", "+far"])
    assert Document(rendering.hunk_table(hunk)["props"]["html"]).text.split() == [
        *("a.txt", "10kept", "old", "11new", "◀", "…", "31far")
    ]


def test_names_and_sources_stay_text(tmp_path):
    with ResultStore(tmp_path / "db") as store:
        for number, profile in (19, shop_profile()), (20, shop_profile(4)):
            named = [replace(f, name=SUBJECT + f.name, file=SUBJECT) for f in profile.functions]
            artifacts = replace(profile, functions=tuple(named)).to_artifacts()
            store.add(run(number, result(timed(profile.total), artifacts=artifacts)))
    documents = [Document(props["html"]) for props in why_page(tmp_path / "db").all("Markup")]
    assert any(SUBJECT in document.text for document in documents)
    assert not any(document.has_foreign_markup for document in documents)


def test_one_sides_profile_is_shown_with_how_to_get_both(tmp_path):
    fill_shop(tmp_path / "db")
    page = why_page(tmp_path / "db", base=18).text
    assert f"Only {sha(20)[:8]} has a profile of its time" in page
    assert f"perfboard profile test_shop.py::test_checkout {sha(18)[:8]} {sha(20)[:8]}" in page
    assert "flame-graph" in page
    assert "Self before" not in page
