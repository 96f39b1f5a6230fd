"""Builds the WSGI app from the API, the sign-in pages and the dashboards, and binds it to a port with waitress."""

import contextlib
import errno
import functools
import gc
import logging
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import waitress.server
from flask import Flask, request
from werkzeug.routing import PathConverter

from perfboard.analysis.detectors import DetectorLookup, no_detectors
from perfboard.config import Config
from perfboard.errors import PerfboardError
from perfboard.results.protocol import API, MAX_UPLOAD
from perfboard.server import api, dashboards, sign_in
from perfboard.server.access import AccessControl, AccessRules
from perfboard.server.cross_site import is_loopback, refuse_other_sites
from perfboard.server.errors import register_error_handler
from perfboard.server.projects import ServedProjects
from perfboard.server.request_body import MAX_BODY, require_size
from perfboard.store import ResultStore
from perfboard.ui.app import ASSETS
from perfboard.ui.page import Page

# waitress reads a whole body before the app sees it, so waitress itself must enforce the limit on uploads. By default
# it removes the X-Forwarded headers, which are needed to tell that a request came through a proxy. Their values are
# never used.
create_server = functools.partial(
    waitress.server.create_server, max_request_body_size=MAX_UPLOAD + 1, threads=8, clear_untrusted_proxy_headers=False
)


@contextlib.contextmanager
def reduce_gc_pauses() -> Iterator[None]:
    """Hides the existing objects from the garbage collector, and makes it run less often.

    Otherwise each full collection would walk all of pandas and Dash, and stall a page.
    """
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
    """Returns a server that is bound but not yet running, and its address.

    `project` is the one on its front page. `names` are the host names by which a proxy reaches it, and `prefix` is the
    path under which the proxy shows it.
    """
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # a page's first load always queues a few requests
    prefix = f"/{prefix.strip('/')}".rstrip("/")
    if not re.fullmatch(r"(/[\w~-][\w.~-]*)*", prefix, re.ASCII):
        raise PerfboardError("--prefix takes a path of letters, digits and . _ ~ -, such as /tools/perf")
    is_local = is_loopback(host.strip("[]"))
    access = AccessControl(store, AccessRules(is_local, bool(names or prefix), triage, read_only, public))
    access.require_protection(host)
    projects = ServedProjects(store, project, config, access, prefix, pages, detectors)
    app = create_wsgi_app(projects, is_local, names)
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


class _PagePath(PathConverter):
    """Matches any path but the API's, so that a mistake there gets a 404 or a 405 instead of the dashboard."""

    regex = "(?!api/)[^/].*?"
    part_isolating = False


def create_wsgi_app(projects: ServedProjects, is_local: bool, names: Collection[str]) -> Flask:
    """Returns the Flask app with all its routes and checks. `is_local` and `names` limit its host names."""
    server = Flask(__name__, static_folder=ASSETS, static_url_path="/assets")  # the sign-in needs them too
    server.url_map.converters["page"] = _PagePath
    server.url_map.merge_slashes = False  # its redirect would name the host behind a proxy
    register_error_handler(server)
    refuse_other_sites(server, is_local, names)  # first, so that it runs before any other hook
    server.before_request(lambda: require_size(MAX_UPLOAD if request.path == f"{API}/runs" else MAX_BODY))
    api.register(server, projects)
    sign_in.register(server, projects)
    dashboards.register(server, projects)
    routed, prefix = server.wsgi_app, projects.prefix

    def under_prefix(environ: Any, start_response: Any) -> Any:
        """Routes a request with or without the prefix, since some proxies take it off and some leave it on."""
        path = environ["PATH_INFO"]
        if f"{path}/".startswith(f"{prefix}/"):
            path = path.removeprefix(prefix) or "/"
        return routed(environ | {"SCRIPT_NAME": prefix, "PATH_INFO": path}, start_response)

    server.wsgi_app = under_prefix  # type: ignore[method-assign]
    return server
