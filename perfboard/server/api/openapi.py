"""The OpenAPI description, made from the routes that are served."""

import inspect
from collections.abc import Sequence
from typing import Any

from pydantic.json_schema import models_json_schema

from perfboard import __version__
from perfboard.results.protocol import API
from perfboard.server.api import schemas as answers
from perfboard.server.api.routes import Document, Route

_SCHEMAS = "#/components/schemas/{model}"
_REFUSALS = {
    "400": "A parameter or the body is wrong, or the body is nested too deeply",
    "401": "There is no token, or it is not in force",
    "403": "The token does not allow it, the server is read-only, or the Host or Origin is another site's",
    "404": "The project has no such thing",
    "413": "The body is too large",
    "503": "The store cannot be used now; Retry-After says when to try again",
}


def describe(routes: Sequence[Route], prefix: str) -> Document:
    models = {model: None for r in routes for model in (r.answer, r.body, r.upload, answers.Error) if model}
    references, schemas = models_json_schema([(model, "validation") for model in models], ref_template=_SCHEMAS)
    contents = {model: {"application/json": {"schema": reference}} for (model, _), reference in references.items()}
    paths: Document = {}
    for route in routes:
        paths.setdefault(API + route.path, {})[route.method.lower()] = _operation(route, contents)
    return {
        "openapi": "3.1.0",
        "info": {"title": "perfboard", "version": __version__},
        "servers": [{"url": prefix or "/"}],
        "paths": paths,
        "components": {"schemas": schemas["$defs"], "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(route: Route, contents: dict[Any, Document]) -> Document:
    summary, _, description = (inspect.getdoc(route.handle) or "").partition("\n\n")
    answered, refused = {"200": "The answer"}, _REFUSALS
    if route.upload:
        answered = {"200": "It was there already", "201": "It is stored"}
        refused = _REFUSALS | {"409": "Another run has its id"}
    elif route.body:
        refused = _REFUSALS | {"409": "What it is about has changed"}
    elif route.is_open:
        refused = {"503": _REFUSALS["503"]}
    responses = {code: {"description": text, "content": contents[route.answer]} for code, text in answered.items()}
    for code, text in sorted(refused.items()):
        responses[code] = {"description": text, "content": contents[answers.Error]}
    operation: Document = {
        "operationId": route.handle.__name__,
        "summary": summary,
        "description": description,
        "security": [] if route.is_open else [{"token": []}, {}],
        "parameters": _parameters(route),
        "responses": responses,
    }
    if body := route.body or route.upload:
        operation["requestBody"] = {"required": True, "content": contents[body]}
    return operation


def _parameters(route: Route) -> list[Document]:
    """The types that they refer to are among those of the answers."""
    schema = route.query.model_json_schema(ref_template=_SCHEMAS)
    return [
        {
            "name": name,
            "in": "path" if f"{{{name}}}" in route.path else "query",
            "required": name in schema.get("required", ()),
            "description": field.pop("description", ""),
            "schema": field,
        }
        for name, field in schema["properties"].items()
    ]
