"""Defines the routes about the server itself: its health and its projects."""

from perfboard import __version__
from perfboard.server.api import schemas
from perfboard.server.api.routes import Document, Route, StrictModel
from perfboard.server.projects import ServedProjects


def health(projects: ServedProjects, query: StrictModel) -> Document:
    projects.store.require_current()
    return {"status": "ok", "version": __version__}


def list_projects(projects: ServedProjects, query: StrictModel) -> Document:
    """Returns the projects that the visitor may read, each with its dashboard's path."""
    visitor = projects.access.visitor()
    if not visitor.tokens:
        visitor.require_reading(projects.main)
    return {
        "projects": [
            {"name": name, "dashboard": f"{projects.root(name)}/", "writable": visitor.may_upload(name)}
            for name in projects.seen_by(visitor)
        ]
    }


ROUTES = (
    Route(
        "GET",
        "/health",
        health,
        schemas.HealthSchema,
        is_open=True,
        summary="Whether the server runs and can read its store; if not, the status is 503.",
    ),
    Route("GET", "/projects", list_projects, schemas.ProjectsSchema, summary="The projects that you may read."),
)
