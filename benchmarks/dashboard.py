"""Measures how soon each page of the dashboard is usable in Chromium, on a generated store of 10 million points."""

import argparse
import contextlib
import os
import re
import shutil
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from dashboard_store import PROJECT, generate, next_run
from playwright.sync_api import Page, sync_playwright

from perfboard.analysis.alerts.updating import update_alerts
from perfboard.analysis.project import Project
from perfboard.analysis.views.history import histories
from perfboard.runner.machine import this_machine
from perfboard.server.app import reduce_gc_pauses
from perfboard.store import ResultStore
from perfboard.ui import urls

PAGE_TARGET, HISTORY_TARGET = 1000, 50  # milliseconds
SMALL = 200, 50  # the series and commits of the baseline's store
REPEATS = 3
BROWSERS = "chromium", "chromium-browser", "google-chrome", "google-chrome-stable"

# Milliseconds until the frame after the one in which the page has its heading, its grid's rows and all its charts.
USABLE = """async (address) => {
  const frame = () => new Promise(requestAnimationFrame), has = (selector) => document.querySelector(selector);
  const start = address ? performance.now() : 0;
  if (address) perfboard.go(address);
  const pending = ".chart:not(:has(.main-svg)), #grid-above:not(main:has(.ag-cell a) *), [data-dash-is-loading=true]";
  while (!has("main h1") || has(pending)) {
    if (performance.now() - start > 60000) throw new Error("not usable: " + has("main")?.innerText.slice(0, 200));
    await frame();
  }
  await frame();
  return performance.now() - start;
}"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=Path, help="keep the store in this file; one that is there is used again")
    parser.add_argument("--series", type=int, default=5000)
    parser.add_argument("--commits", type=int, default=2000)
    parser.add_argument("--pages", default="", help="only those whose names match this regular expression")
    options = parser.parse_args()
    if options.series < SMALL[0] or options.commits < SMALL[1]:
        parser.error(f"the store needs at least {SMALL[0]} series and {SMALL[1]} commits")
    browser = next(filter(None, map(shutil.which, BROWSERS)), None) or sys.exit("Chromium is not on the PATH")
    with tempfile.TemporaryDirectory() as folder:
        large, small = Path(folder, "large.db"), Path(folder, "small.db")
        if not (options.store and options.store.exists()):
            print("Generating the store, which takes minutes", file=sys.stderr)
            generate(large, options.series, options.commits)
            if options.store:
                options.store.parent.mkdir(parents=True, exist_ok=True)
                _copy(large, options.store)
        else:
            _copy(options.store, large)  # runs will be added to it
        generate(small, *SMALL)
        print(f"{this_machine()}; load {os.getloadavg()[0]:.1f}\n")
        with reduce_gc_pauses():  # as in `perfboard serve`
            _report_history(large)
        with sync_playwright() as playwright, playwright.chromium.launch(executable_path=browser) as chromium:
            print(f"\nChromium {chromium.version}; milliseconds until usable, * over the target of {PAGE_TARGET}\n")
            _report_pages(chromium.new_page(viewport={"width": 1280, "height": 900}), large, small, options.pages)


def _copy(source: Path, target: Path) -> None:
    with contextlib.closing(sqlite3.connect(source)) as old, contextlib.closing(sqlite3.connect(target)) as new:
        old.backup(new)


def _report_history(path: Path) -> None:
    """Times reading one series' history, beside the bare SQL query for the same values as a lower bound."""
    query = "SELECT result_id, value, low, high FROM points WHERE series_id = ?"
    with ResultStore(str(path)) as store, contextlib.closing(sqlite3.connect(path)) as database:
        project, reads, bare = Project(store, PROJECT), [], []
        (points,) = database.execute("SELECT count(*) FROM points").fetchone()
        print(f"{points:,} points: {len(project.series):,} series, {len(project.trend_runs):,} commits")
        for number in list(project.series)[:: len(project.series) // 100 + 1]:
            start = time.perf_counter()
            assert len(histories(project, [number])[number].points) == len(project.trend)
            reads.append((time.perf_counter() - start) * 1e3)
            start = time.perf_counter()
            database.execute(query, [number]).fetchall()
            bare.append((time.perf_counter() - start) * 1e3)
    median, slow = statistics.median(reads), statistics.quantiles(reads, n=20)[-1]
    print(
        f"One history (target {HISTORY_TARGET} ms), of {len(reads)} series: median {median:.1f} ms, 95th percentile "
        f"{slow:.1f} ms, slowest {max(reads):.1f} ms; {median / statistics.median(bare):.0f}x the bare query"
    )


def _report_pages(page: Page, large: Path, small: Path, wanted: str) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]  # one for all servers, so that the browser's cache holds
    site = f"http://127.0.0.1:{port}"

    def load(address: str) -> float:
        page.goto("about:blank")
        page.goto(site + address, wait_until="commit")
        return page.evaluate(USABLE)

    def click(address: str) -> float:
        page.evaluate("perfboard.go('/nowhere')")
        page.wait_for_selector("main:not(:has(h1)) .notice")
        return page.evaluate(USABLE, address)

    addresses = {name: address for name, address in _addresses(small).items() if re.search(wanted, name)}
    with _serving(small, port):
        uncached = load(next(iter(addresses.values())))
        baseline = {
            name: statistics.median(load(address) for _ in range(REPEATS)) for name, address in addresses.items()
        }
    print("| page | clicked | clicked, after a new run | loaded | loaded, first after a start | small store | ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in addresses:
        address = _addresses(large)[name]
        with _serving(large, port):
            first = load(address)
            loaded, linked = (statistics.median(visit(address) for _ in range(REPEATS)) for visit in (load, click))
            with ResultStore(str(large)) as store:  # as `perfboard run` and `perfboard import` do
                store.add(next_run(store))
                update_alerts(Project(store, PROJECT))
            times = linked, click(address), loaded, first, baseline[name]
        cells = [f"{ms:,.0f}{'*' if ms > PAGE_TARGET else ''}" for ms in times]
        print(f"| {name} | {' | '.join(cells)} | {loaded / baseline[name]:.2f} |", flush=True)
    print(f"\nWith nothing in the browser's cache, {next(iter(addresses))} on the small store took {uncached:,.0f} ms.")


def _addresses(path: Path) -> dict[str, str]:
    """Returns each page's address. The alert is the largest with an exact change, so that it has an explanation."""
    with ResultStore(str(path)) as store:
        project = Project(store, PROJECT)
        alerts = [a for a in store.alerts(PROJECT).alerts() if all(f.series for f in a.findings) and not a.withdrawn]
        changed = {alert: [project.series[f.series] for f in alert.findings] for alert in alerts}
        alert = max(alerts, key=lambda a: (any(s.metric == "dispatches" for s in changed[a]), len(a.findings)))
        timed = next(series for series in changed[alert] if not series.exact)
    return {
        "Overview": urls.overview(),
        "Alert": urls.alert(alert.id),
        "Compare, newest": urls.address("/compare"),
        "Compare, an alert's commits": urls.compare(alert.since, alert.until),
        "Benchmark": urls.history(timed.id),
        "Why": urls.why(alert.since, alert.until, timed.id),
        "Explorer": urls.explorer(),
        "Runs": urls.runs(),
    }


@contextlib.contextmanager
def _serving(path: Path, port: int) -> Iterator[None]:
    """Runs `perfboard serve`, and enters the block once it has printed its address."""
    command = [sys.executable, "-m", "perfboard", "serve", "--db", str(path), "--port", str(port)]
    with subprocess.Popen(command, cwd=path.parent, stderr=subprocess.PIPE, text=True) as server:
        try:
            if "Serving" not in (said := server.stderr.readline()):
                sys.exit(f"the server did not start: {said}")
            yield
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
