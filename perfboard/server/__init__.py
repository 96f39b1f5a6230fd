"""Serves the dashboard and the JSON API through waitress."""

import contextlib
import errno
import functools
import gc
import logging
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import waitress.server

from perfboard.analysis.detectors import DetectorLookup, no_detectors
from perfboard.config import Config
from perfboard.errors import PerfboardError
from perfboard.results.protocol import MAX_UPLOAD
from perfboard.server.access import AccessControl, AccessRules
from perfboard.server.app import create_wsgi_app
from perfboard.server.cross_site import is_loopback, refuse_other_sites
from perfboard.server.projects import ServedProjects
from perfboard.store import ResultStore
from perfboard.ui.page import Page

# waitress reads a whole body before the app sees it, so the largest limit has to be its own. It would also
# remove the X-Forwarded headers, which show that a request came through a proxy. Their values are never used.
create_server = functools.partial(
    waitress.server.create_server, max_request_body_size=MAX_UPLOAD + 1, threads=8, clear_untrusted_proxy_headers=False
)


@contextlib.contextmanager
def reduce_gc_pauses() -> Iterator[None]:
    """Or each full collection would walk all of pandas and Dash, and stall a page."""
    thresholds = gc.get_threshold()
    gc.freeze()
    gc.set_threshold(20_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        gc.unfreeze()


def listen(
    store: ResultStore,
    project: str,
    config: Config,
    host: str,
    port: int,
    *,
    pages: Mapping[str, Page],
    detectors: DetectorLookup = no_detectors,
    triage: bool | None = None,
    names: Collection[str] = (),
    prefix: str = "",
    read_only: bool = False,
    public: bool = False,
) -> tuple[Any, str]:
    """A server that is bound but not yet running, and its address. `project` is the one on its front page.

    `names` are those by which a proxy reaches it, and `prefix` is the path under which that shows it.
    """
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # a page's first load always queues a few requests
    prefix = f"/{prefix.strip('/')}".rstrip("/")
    if not re.fullmatch(r"(/[\w~-][\w.~-]*)*", prefix, re.ASCII):
        raise PerfboardError("--prefix takes a path of letters, digits and . _ ~ -, such as /tools/perf")
    is_local = is_loopback(host.strip("[]"))
    access = AccessControl(store, AccessRules(is_local, bool(names or prefix), triage, read_only, public))
    access.require_protection(host)
    projects = ServedProjects(store, project, config, access, prefix, pages, detectors)
    app = create_wsgi_app(projects)
    refuse_other_sites(app, is_local, names)
    projects.warm_up()
    try:
        server: Any = create_server(app, host=host, port=port)
    except (OSError, ValueError) as error:
        in_use = isinstance(error, OSError) and error.errno == errno.EADDRINUSE
        cause = "it is in use; run `perfboard serve` with another --port" if in_use else str(error)
        raise PerfboardError(f"cannot listen on {host} port {port}: {cause}") from None
    return server, f"{_origin(server)}{prefix}/"


def _origin(server: Any) -> str:
    if hasattr(server, "effective_listen"):  # the host's name has several addresses
        host, port = server.effective_listen[0]
    else:
        host, port = server.effective_host, server.effective_port
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
