"""Makes the OpenAPI document from the routes that are served."""

from collections.abc import Sequence
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from perfboard import __version__
from perfboard.results.json import to_jsonable
from perfboard.results.protocol import API
from perfboard.server.api import schemas
from perfboard.server.api.routes import Document, Route

_REF_TEMPLATE = "#/components/schemas/{model}"
_ERRORS = {
    "400": "A parameter or the body is wrong, or the body is nested too deeply",
    "401": "There is no token, or it is not in force",
    "403": "The token does not allow it, the server is read-only, or the Host or Origin is another site's",
    "404": "The project has no such thing",
    "413": "The body is too large",
    "503": "The store cannot be used now; Retry-After says when to try again",
}


class _SchemaGenerator(GenerateJsonSchema):
    """Publishes the class `AlertSchema` under the name `Alert`, and a default value in the form that JSON has it."""

    def normalize_name(self, name: str) -> str:
        return super().normalize_name(name.removesuffix("Schema"))

    def encode_default(self, default: Any) -> Any:
        return to_jsonable(default)


def describe(routes: Sequence[Route], prefix: str) -> Document:
    """Returns the OpenAPI 3.1 document of a server that runs under `prefix`."""
    models = {model: None for r in routes for model in (r.answer, r.body, r.upload, schemas.ErrorSchema) if model}
    references, definitions = models_json_schema(
        [(model, "validation") for model in models], ref_template=_REF_TEMPLATE, schema_generator=_SchemaGenerator
    )
    components = {name: _component(name, schema) for name, schema in definitions["$defs"].items()}
    contents = {model: {"application/json": {"schema": reference}} for (model, _), reference in references.items()}
    paths: Document = {}
    for route in routes:
        paths.setdefault(API + route.path, {})[route.method.lower()] = _operation(route, contents)
    return {
        "openapi": "3.1.0",
        "info": {"title": "perfboard", "version": __version__},
        "servers": [{"url": prefix or "/"}],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _component(name: str, generated: Document) -> Document:
    """Replaces the title and the description, which pydantic takes from a class's name and docstring."""
    schema = {key: value for key, value in generated.items() if key != "description"} | {"title": name}
    if name in schemas.DESCRIPTIONS:
        schema["description"] = schemas.DESCRIPTIONS[name]
    return dict(sorted(schema.items()))


def _operation(route: Route, contents: dict[Any, Document]) -> Document:
    """Describes one route. `contents` has the OpenAPI content object of each model."""
    successes, errors = {"200": "The answer"}, _ERRORS
    if route.upload:
        successes = {"200": "It was there already", "201": "It is stored"}
        errors = _ERRORS | {"409": "Another run has its id"}
    elif route.body:
        errors = _ERRORS | {"409": "What it is about has changed"}
    elif route.is_open:
        errors = {"503": _ERRORS["503"]}
    responses = {code: {"description": text, "content": contents[route.answer]} for code, text in successes.items()}
    for code, text in sorted(errors.items()):
        responses[code] = {"description": text, "content": contents[schemas.ErrorSchema]}
    operation: Document = {
        "operationId": route.handle.__name__,
        "summary": route.summary,
        "description": route.description,
        "security": [] if route.is_open else [{"token": []}, {}],
        "parameters": _parameters(route),
        "responses": responses,
    }
    if body := route.body or route.upload:
        operation["requestBody"] = {"required": True, "content": contents[body]}
    return operation


def _parameters(route: Route) -> list[Document]:
    """Describes a route's path and query parameters. The types that they refer to are among those of the answers."""
    schema = route.query.model_json_schema(ref_template=_REF_TEMPLATE)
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
