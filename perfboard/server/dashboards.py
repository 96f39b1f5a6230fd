"""Hands each request for a page or a Dash callback to its project's dashboard, if the visitor may make it."""

import io
import json
from urllib.parse import quote

from dash import Dash
from flask import Flask, Response, redirect, request
from werkzeug.wrappers import Response as BaseResponse

from perfboard.server import sign_in
from perfboard.server.access import Visitor
from perfboard.server.errors import RequestError
from perfboard.server.projects import VISITOR, ServedProjects, project_of
from perfboard.server.request_body import read_json
from perfboard.ui import triage_form

CALLBACKS = "_dash-update-component"


def register(server: Flask, projects: ServedProjects) -> None:
    """Adds the routes of the main project's dashboard at the root, and of every other project's under /p/."""

    @server.route("/", methods=["GET", "POST"])
    @server.route("/<page:path>", methods=["GET", "POST"])
    def main_dashboard(path: str = "") -> BaseResponse:
        visitor = projects.access.visitor()
        seen = projects.seen_by(visitor) if _is_page(path) else []
        # A visitor who cannot read the main project is sent to their own. But a link to one of its pages is not
        # redirected, since the same alert or series number means something else in another project.
        if seen and projects.main not in seen and not (path and projects.main in projects.store.projects()):
            return redirect(_address(projects, seen[0], path) if len(seen) == 1 else f"{projects.prefix}/projects")
        return _forward_to_dashboard(projects, visitor, projects.main, path)

    @server.route("/p/<slug>", methods=["GET", "POST"])
    @server.route("/p/<slug>/", methods=["GET", "POST"])
    @server.route("/p/<slug>/<path:path>", methods=["GET", "POST"])
    def other_dashboard(slug: str, path: str = "") -> BaseResponse:
        visitor, project = projects.access.visitor(), project_of(slug)
        if project == projects.main:
            return redirect(_address(projects, project, path), 307)
        if visitor.may_read(project) and project not in projects.seen_by(visitor):
            raise RequestError(404, "not-found", f"there is no project {project}")
        return _forward_to_dashboard(projects, visitor, project, path)


def _is_page(path: str) -> bool:
    """Says whether the request is for a page, rather than one that Dash's script makes."""
    return request.method != "POST" and not path.startswith("_")


def _address(projects: ServedProjects, project: str, path: str) -> str:
    """Returns the address of a page in a project's dashboard, with the current request's query."""
    query = request.query_string.decode("latin-1")
    page = f"{projects.root(project)}/{quote(path.lstrip('/'))}"
    return f"{page}?{query}" if query else page


def _forward_to_dashboard(projects: ServedProjects, visitor: Visitor, project: str, path: str) -> BaseResponse:
    """Checks the visitor's rights, and answers with what the project's Dash app makes of the request."""
    if not visitor.may_read(project) and _is_page(path):
        return sign_in.sign_in_required(projects, visitor, _address(projects, project, path))
    visitor.require_reading(project)
    dashboard = projects.dashboard(project)
    environ = request.environ | {"SCRIPT_NAME": projects.root(project), VISITOR: visitor}
    environ["PATH_INFO"] = f"/{path}".encode().decode("latin-1")
    if request.method == "POST":
        # Dash gets the call as it was checked, so the two cannot read it differently.
        body = _validate_callback(dashboard, visitor, project) if path == CALLBACKS else request.get_data()
        environ |= {"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))}
    return Response.from_app(dashboard.server, environ, buffered=True)


def _validate_callback(dashboard: Dash, visitor: Visitor, project: str) -> bytes:
    """Returns the body of a Dash callback, after checking that it exists and that the visitor may make it."""
    call = read_json()
    output = call.get("output") if isinstance(call, dict) else None
    if not isinstance(output, str) or "callback" not in dashboard.callback_map.get(output, ()):
        raise RequestError(400, "bad-request", "the dashboard has no such callback")
    if triage_form.OUTCOME_ID in output:
        visitor.require_triage(project)
    return json.dumps(call).encode()
