"""The routes about the server itself."""

from perfboard import __version__
from perfboard.server.api import schemas
from perfboard.server.api.routes import Document, Route, Strict
from perfboard.server.projects import ServedProjects


def health(projects: ServedProjects, query: Strict) -> Document:
    """Whether the server runs and can read its store; if not, the status is 503."""
    projects.store.require_current()
    return {"status": "ok", "version": __version__}


def list_projects(projects: ServedProjects, query: Strict) -> Document:
    """The projects that you may read."""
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
    Route("GET", "/health", health, schemas.Health, is_open=True),
    Route("GET", "/projects", list_projects, schemas.Projects),
)
