"""Serves the JSON API. One table of routes is used both to serve it and to make its OpenAPI description."""

import functools
import gzip
import json
from typing import Any

from flask import Flask, Response, request
from pydantic import BaseModel, ValidationError

from perfboard.results.protocol import API
from perfboard.server.api import alerts, openapi, runs, series, status
from perfboard.server.api.routes import Route
from perfboard.server.errors import RequestError
from perfboard.server.projects import ServedProjects
from perfboard.server.request_body import read_json

ROUTES = (*status.ROUTES, *runs.ROUTES, *series.ROUTES, *alerts.ROUTES)
_WORTH_ZIPPING = 10_000  # bytes


def register(server: Flask, projects: ServedProjects) -> None:
    """Adds every route of the API to the app, and openapi.json."""
    for route in ROUTES:
        rule = API + route.path.replace("{", "<").replace("}", ">")
        view = functools.partial(_handle, route, projects)
        server.add_url_rule(rule, route.handle.__name__, view, methods=[route.method])
    server.add_url_rule(f"{API}/openapi.json", "openapi", lambda: _json(openapi.describe(ROUTES, projects.prefix)))


def _handle(route: Route, projects: ServedProjects, **in_path: str) -> Response:
    """Validates a request's parameters and body, calls the route's handler, and returns its answer as JSON."""
    query = _validate(route.query, request.args.to_dict() | in_path)
    body = [_validate(route.body, read_json())] if route.body else []
    answer = route.handle(projects, query, *body)
    return _json(*answer) if isinstance(answer, tuple) else _json(answer)


def _validate(model: type[BaseModel], given: Any) -> BaseModel:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the body"
        raise RequestError(400, "bad-request", f"{place}: {first['msg']}") from None


def _json(document: object, code: int = 200) -> Response:
    response = Response(json.dumps(document, default=str), code, mimetype="application/json")
    if len(response.data) > _WORTH_ZIPPING and request.accept_encodings["gzip"]:
        response.data, response.content_encoding = gzip.compress(response.data, 1), "gzip"
    return response
