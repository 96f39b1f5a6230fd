"""`compare --format html` and `publish`."""

import json
import re
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from perfboard.results import Status
from perfboard.store import ResultStore
from perfboard.ui.static import comparison, publishing
from perfboard.ui.static import files as folder
from tests.made import exact, result, run, sha
from tests.ui.files import NAME, SUBJECT, Document, fill

CODE = "secret_kernel", "secret_plan", "tl.load", "offset 3 is not", "f32["
HTML = "compare", sha(1), sha(2), "--format", "html"


@pytest.fixture(autouse=True)
def filled(tmp_path, monkeypatch):
    monkeypatch.setenv("PERFBOARD_DB", str(tmp_path / "db"))
    monkeypatch.setattr(
        publishing, "get_plotlyjs", lambda: "// spares each test 4 MB; the browser's tests have the real one"
    )
    fill(tmp_path / "db")


def contents(name="site"):
    files = (path for path in Path(name).rglob("*") if path.is_file())
    return {path.relative_to(name).as_posix(): path.read_text(encoding="utf-8") for path in files}


def test_a_comparison_is_one_small_file_that_needs_no_other(perfboard):
    source = perfboard(*HTML, status=1).stdout
    page = Document(source)
    for words in NAME, SUBJECT, "1 → 2", "4 → 1", "b.py::case", "offset 3 is not a multiple of 2", "secret_plan True":
        assert words in page.text
    assert not page.has_foreign_markup
    assert {link for link in page.values("href", "src") if not link.startswith("data:")} == {"#page", "#why-1"}
    assert "why-1" in page.values("id")
    assert not re.search(r"@import|url\((?!\"?data:)", source)
    assert len(source) < 200_000

    assert perfboard(*HTML, "-o", "report.html", status=1).stdout == ""
    assert Path("report.html").read_text(encoding="utf-8") == source
    bare = Document(perfboard(*HTML, "--no-code", status=1).stdout).text
    assert "dispatches rose from 1 to 2" in bare
    assert [words for words in CODE if words in bare] == []


def test_a_comparison_says_what_it_leaves_out_and_what_failed(perfboard, monkeypatch):
    monkeypatch.setattr(comparison, "MAX_EXPLAINED", 1)
    monkeypatch.setattr(comparison, "ROWS_PER_LISTING", 2)
    with ResultStore("db") as store:
        failed = result(name="b.py::Case", status=Status.FAILED, reason="it <broke>")
        store.add(run(2, result(exact(1), name="b.py::case"), failed))
    text = Document(perfboard(*HTML, status=3).stdout).text
    for words in "The first 1 of 2 changed benchmarks", "These are the first 2 of 9 rows", "it <broke>":
        assert words in text


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ([*HTML, "-o", "db"], "is the store itself"),
        ([*HTML, "-o", "no/such/file"], "cannot be written"),
        ([*HTML[:3], "-o", "file"], "--output is for --format html"),
        (["publish", "db"], "is a file"),
        (["publish", "db/site"], "cannot be written"),
        (["publish", "."], "did not write; name an empty folder"),
    ],
)
def test_a_bad_destination_is_refused(perfboard, arguments, problem):
    assert problem in perfboard(*arguments, status=2).stderr
    perfboard(*HTML[:3], status=1)  # the store is whole


def test_every_link_of_a_site_is_relative_and_leads_somewhere(perfboard):
    with ResultStore("db") as store:  # so many series that their alert has several pages
        for number in 4, 5:
            store.add(run(number, result(*(exact(number, f"metric {k}") for k in range(50)), name="many"), scope=()))
    done = json.loads(perfboard("publish", "site", "--format", "json").stdout)
    assert (done["alerts"], done["benchmarks"], done["explanations"]) == (2, 4, 2)
    files = contents()
    assert {".nojekyll", "index.html", "alerts/1.html", "assets/plotly.min.js"} <= files.keys()
    assert all(re.fullmatch(r"([a-z]+/)?[a-z0-9.-]+", name) for name in files)
    assert sum(name.startswith("alerts/2") for name in files) == 7

    pages = {name: Document(source) for name, source in files.items() if name.endswith(".html")}
    reached = set()
    for name, page in pages.items():
        assert not page.has_foreign_markup
        clicks = re.findall(r'"([^"]*\.html[^"]*|/[^"]*)"', json.dumps(page.figures))
        for link in map(urlsplit, page.values("href", "src") + clicks):
            assert not (link.scheme or link.netloc or link.query or link.path.startswith("/"))
            target = (Path("site", name).parent / (link.path or Path(name).name)).resolve()
            reached.add(target := target.relative_to(Path("site").resolve()).as_posix())
            assert not link.fragment or "=" in link.fragment or link.fragment in pages[target].values("id")
    assert reached == files.keys() - {".nojekyll", folder.MANIFEST}

    history = next(page for name, page in pages.items() if name.startswith("series/") and NAME in page.text)
    assert SUBJECT in history.text
    lines = [trace for figure in history.figures for trace in figure["data"] if "hovertext" in trace]
    assert [1, 1, 2, 2] in [line["y"] for line in lines]
    assert "&lt;img" in lines[0]["hovertext"][2]


def test_publishing_again_changes_nothing_and_without_code_leaves_none_behind(perfboard):
    Path("site/.git").mkdir(parents=True)
    Path("site/CNAME").write_text("mine")
    perfboard("publish", "site")
    first = contents()
    assert all(words in "".join(first.values()) for words in CODE)
    perfboard("publish", "site")
    assert contents() == first

    Path("site/why/mine.html").write_text("mine")
    assert "stale files" in perfboard("publish", "site", "--no-code").stdout
    files = contents()
    assert [words for words in (*CODE, "perf.artifact") if words in "".join(files.values())] == []
    assert (files["CNAME"], files["why/mine.html"], Path("site/text").exists()) == ("mine", "mine", False)
    assert {name for name in first if not name.startswith("text/")} < files.keys()


def test_a_history_shows_its_newest_commits_even_if_it_has_ended(perfboard):
    with ResultStore("db") as store:
        for number in 4, 5, 6:
            store.add(run(number, result(exact(number), name="later"), scope=()))
    perfboard("publish", "site", "--commits", 2)
    pages = [Document(source) for name, source in contents().items() if name.startswith("series/")]
    assert all("the newest 2 of 7 measured commits" in page.text for page in pages)
    drawn = {tuple(trace["x"]) for page in pages for f in page.figures for trace in f["data"] if "hovertext" in trace}
    assert (len(pages), drawn) == (4, {(2, 3), (5, 6)})
    assert sum(f"dispatches10{sha(2)[:8]} 2026-01-03{sha(3)[:8]}" in page.text for page in pages) == 1  # a constant


def build(*names):
    for name in names:
        Path("built", name).parent.mkdir(parents=True, exist_ok=True)
        Path("built", name).write_text("built")
    return folder.replace_site(Path("site"), Path("built"), names)


@pytest.mark.parametrize("obstacle", ["file", "link"])
def test_a_users_file_in_the_way_stops_it_before_anything_changes(perfboard, obstacle):
    build("index.html")
    Path("elsewhere").mkdir()
    if obstacle == "file":
        Path("site/benchmarks.html").write_text("mine")
    else:
        Path("site/assets").symlink_to("../elsewhere")
    before = contents()
    assert "is in the site's way" in perfboard("publish", "site", status=2).stderr
    assert (contents(), contents("elsewhere")) == (before, {})


def test_an_edited_list_of_files_reaches_nothing_but_the_sites(perfboard):
    build("index.html", "why/old.html")
    mine = [Path("site/CNAME"), Path("outside.html")]
    for path in mine:
        path.write_text("mine")
    Path("site", folder.MANIFEST).write_bytes(b"\xef\xbb\xbfwhy/old.html\r\nindex.html\r\nCNAME\r\n../outside.html\r\n")
    assert build("index.html") == 1
    assert [path.read_text() for path in mine] == ["mine", "mine"]
