"""Publishes the dashboard as a static site: every history, and every page that can be reached from the overview."""

import functools
import json
import tempfile
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from markupsafe import Markup
from plotly.offline import get_plotlyjs

from perfboard.analysis.project import Project
from perfboard.errors import PerfboardError
from perfboard.ui import markup, parts, urls
from perfboard.ui.charts import theme
from perfboard.ui.page import Site
from perfboard.ui.pages import alert, overview, why
from perfboard.ui.snapshot import ProjectSnapshot
from perfboard.ui.static import files, histories
from perfboard.ui.static.html_writer import HtmlWriter, asset, element_scripts, stylesheet
from perfboard.ui.urls import Query
from perfboard.ui.why import listings, sections

ROWS_PER_LISTING = 500  # the whole texts are in files beside the page

_TABS = {files.INDEX: "Overview", files.BENCHMARKS: "Benchmarks"}
_NO_CODE = "Profiles, generated code and other artifacts were left out of this site."


@dataclass(frozen=True)
class PublishedSite:
    """Counts the pages and files of a site that was published."""

    alerts: int
    benchmarks: int
    explanations: int
    files: int
    removed: int  # files of the site that was there before


def publish(project: Project, target: Path, site: Site, commits: int) -> PublishedSite:
    """Writes the site into `target`, with the newest `commits` of each history.

    The folder changes only once the whole site is built.
    """
    try:
        files.own_files(target)  # so that a refusal comes before the work
        with tempfile.TemporaryDirectory(prefix="perfboard-site-") as built:
            builder = _SiteBuilder(ProjectSnapshot(project), site, Path(built))
            builder.build(commits)
            removed = files.replace_site(target, Path(built), builder.written)
    except OSError as error:
        raise PerfboardError(f"{error.filename or target} cannot be written: {error.strerror}") from None
    counts = Counter(name.partition("/")[0] for name in builder.written)
    return PublishedSite(len(builder.alerts), counts["series"], counts["why"], len(builder.written), removed)


class _SiteBuilder:
    """Builds a site in the folder `root` by crawling: writing a page queues the pages that it links to."""

    def __init__(self, snapshot: ProjectSnapshot, site: Site, root: Path) -> None:
        self.snapshot, self.project, self.site, self.root = snapshot, snapshot.project, site, root
        self.alerts = {str(found.id) for found in snapshot.alerts}
        self.charted: set[object] = set()  # the `Series.lineage` of each series that has a chart
        self.written: set[str] = set()
        self.seen: set[str] = set()  # the files that have been queued
        self.pending = deque[tuple[str, Callable[[], Any], str]]()  # a file, its content and its address

    def build(self, commits: int) -> None:
        """Writes the assets and the histories, and then every page that the overview and the alerts lead to."""
        for name in "charts.js", "logo.svg", "theme.js":
            self.write(f"assets/{name}", asset(name))
        self.write("assets/elements.js", element_scripts())
        self.write("assets/style.css", stylesheet())
        self.write("assets/plotly.min.js", get_plotlyjs())
        rows = []
        for benchmark in histories.read_benchmarks(self.snapshot, commits):
            series = benchmark[0][0].series
            self.write_page(files.history_file(series), histories.benchmark_page(self.project, benchmark, commits))
            self.charted.update(versions[0].series.lineage for versions in benchmark)
            rows.append(histories.index_row(benchmark))
        self.write_page(files.BENCHMARKS, histories.index_page(rows))
        for address in urls.overview(), *(urls.address("/alert", id=number) for number in sorted(self.alerts)):
            self.locate(address, "")
        while self.pending:
            name, content, address = self.pending.popleft()
            self.write_page(name, content(), address)

    def locate(self, address: str, here: str) -> str | None:
        """Returns the file for an address that the page at `here` links to, and queues it if it is new.

        The file's path is from the site's root. It is None if the site has no such page.
        """
        path, _, search = address.partition("?")
        query = urls.parameters(search)
        if path in ("/", "/alert"):
            return self._locate_view(path, query, here)
        if path == "/series":
            # The list's search looks in the benchmarks' names, and not every suite is named after a part of those.
            suite = query.get("suite", "")
            is_searchable = suite and any(suite in series.benchmark for series in self.project.series.values())
            return files.BENCHMARKS + (f"#{urlencode({'q': suite})}" if is_searchable else "")
        series = self.project.series.get(int(query.get("series", 0)))
        if path == "/history" and series and series.lineage in self.charted:
            return f"{files.history_file(series)}#{files.anchor(series)}"
        if path == "/why" and series:
            return self._enqueue(
                files.why_file(query["base"], query["head"], series), lambda: self._why_page(query), address
            )
        return address if address in self.written else None

    def _locate_view(self, path: str, query: Query, here: str) -> str | None:
        """Returns the file for a view of the overview or of an alert.

        A *view* is such a page with some parameters, such as the page numbers of its several lists. It keeps only the
        parameters that its link changes, so the other lists go back to their first pages. Otherwise every combination
        of page numbers would need a file.
        """
        at, _, search = here.partition("?")
        current = urls.parameters(search) if at == path else {}
        changed = {name for name in {*query, *current} if query.get(name) != current.get(name)}
        kept = (changed or set(query)) | ({"show"} if "page" in changed else set())
        view = {name: value for name, value in query.items() if name in kept and name != "id" and value != "1"}
        if path == "/":
            content = functools.partial(overview.layout, self.snapshot, view)
            return self._enqueue(files.overview_file(view), content, urls.overview(**view))
        if query["id"] not in self.alerts:
            return None
        whole = {"id": query["id"], **view}
        content = functools.partial(alert.layout, self.snapshot, whole, self.site)
        return self._enqueue(files.alert_file(query["id"], view), content, urls.address(path, **whole))

    def _enqueue(self, name: str, content: Callable[[], Any], address: str) -> str:
        """Queues a page for writing, unless it has been queued before, and returns its file."""
        if name not in self.seen:
            self.seen.add(name)
            self.pending.append((name, content, address))
        return name

    def _why_page(self, query: Query) -> Any:
        try:
            found = why.find_change(self.snapshot, query)
        except PerfboardError as error:
            return parts.notice("This cannot be shown", str(error))
        cards = sections.evidence_cards(found) if self.site.code else [parts.banner(_NO_CODE, "info")]
        if any(found.artifacts):
            cards.append(
                listings.changed_listings(found, ROWS_PER_LISTING, lambda text: self.write(files.text_file(text), text))
            )
        return [*why.summary(found, query), *cards]

    def write_page(self, name: str, content: Any, here: str = "") -> None:
        """Writes components as the file `name`. `here` is the address that they have on the dashboard."""
        root = "../" * name.count("/")

        def locate(address: str) -> str | None:
            found = self.locate(address, here)
            return found and root + found

        writer = HtmlWriter(locate)
        body = writer.html(content)
        scripts = ["plotly.min.js", "charts.js"] if writer.figures else []
        if name.startswith((files.BENCHMARKS, "why/")):
            scripts.append("elements.js")
        values = {"title": writer.title, "project": self.project.name, "root": root, "logo": f"{root}assets/logo.svg"}
        tab = files.BENCHMARKS if name.startswith(("series/", files.BENCHMARKS)) else files.INDEX
        figures = _script_data({"config": theme.CONFIG, "figures": writer.figures}) if writer.figures else ""
        self.write(
            name,
            markup.render("static_frame", **values, tabs=_TABS, tab=tab, body=body, figures=figures, scripts=scripts),
        )

    def write(self, name: str, content: str) -> str:
        (self.root / name).parent.mkdir(exist_ok=True)
        (self.root / name).write_bytes(content.encode())
        self.written.add(name)
        return name


def _script_data(data: object) -> Markup:
    """Returns JSON that can neither end its script element nor open a comment in it."""
    written = json.dumps(data, separators=(",", ":"), ensure_ascii=False, default=lambda array: array.tolist())
    return Markup(written.replace("</", "<\\/").replace("<!", "\\u003c!"))
