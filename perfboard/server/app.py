"""The WSGI app: the API, the sign-in and the dashboards, under one prefix."""

from typing import Any

from flask import Flask, request
from werkzeug.routing import PathConverter

from perfboard.results.protocol import API, MAX_UPLOAD
from perfboard.server import api, dashboards, sign_in
from perfboard.server.errors import register_error_handler
from perfboard.server.projects import ServedProjects
from perfboard.server.request_body import MAX_BODY, require_size
from perfboard.ui.app import ASSETS


class _PagePath(PathConverter):
    """Any but the API's, so that a slip there gets a 404 or a 405, and not the dashboard."""

    regex = "(?!api/)[^/].*?"
    part_isolating = False


def create_wsgi_app(projects: ServedProjects) -> Flask:
    server = Flask(__name__, static_folder=ASSETS, static_url_path="/assets")  # the sign-in needs them too
    server.url_map.converters["page"] = _PagePath
    server.url_map.merge_slashes = False  # its redirect would name the host behind a proxy
    register_error_handler(server)
    server.before_request(lambda: require_size(MAX_UPLOAD if request.path == f"{API}/runs" else MAX_BODY))
    api.register(server, projects)
    sign_in.register(server, projects)
    dashboards.register(server, projects)
    routed, prefix = server.wsgi_app, projects.prefix

    def under_prefix(environ: Any, start_response: Any) -> Any:
        """Some proxies take the prefix off, and some leave it on."""
        path = environ["PATH_INFO"]
        if f"{path}/".startswith(f"{prefix}/"):
            path = path.removeprefix(prefix) or "/"
        return routed(environ | {"SCRIPT_NAME": prefix, "PATH_INFO": path}, start_response)

    server.wsgi_app = under_prefix  # type: ignore[method-assign]
    return server
