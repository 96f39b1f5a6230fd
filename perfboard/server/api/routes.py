"""Defines a route of the API, and what the routes share: choosing the project, and paging."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from perfboard.results.model import MAX_NUMBER
from perfboard.server.errors import RequestError
from perfboard.server.projects import ServedProjects

Item = TypeVar("Item")
Document = dict[str, Any]


class StrictModel(BaseModel):
    """Refuses unknown fields, since a misspelt filter would otherwise seem to have been applied."""

    model_config = ConfigDict(extra="forbid")


class ProjectQuery(StrictModel):
    """Holds the parameter that chooses a project."""

    project: str | None = Field(None, description="Else the token's, else the server's own, else the only one.")


class PagedQuery(ProjectQuery):
    """Holds the parameters that choose a project and one page of a list."""

    offset: int = Field(0, ge=0, le=MAX_NUMBER, description="How many to leave out at the start.")
    limit: int = Field(1000, ge=1, le=10_000, description="At most this many; `total` says how many there are.")

    def page(self, items: Sequence[Item]) -> Sequence[Item]:
        return items[self.offset : self.offset + self.limit]


@dataclass(frozen=True)
class Route:
    """Describes one operation of the API, for serving it and for the OpenAPI document.

    `handle` is given the projects, the validated query and any body. Its name is published as the operation's id.
    """

    method: str
    path: str
    handle: Callable[..., Document | tuple[Document, int]]
    answer: type[BaseModel]
    query: type[BaseModel] = StrictModel  # which includes the parameters in the path
    body: type[BaseModel] | None = None
    upload: type[BaseModel] | None = None  # a body that `handle` reads itself, once it knows the sender
    is_open: bool = False  # it needs no token
    summary: str = ""  # this and `description` are published in the OpenAPI document
    description: str = ""


def readable_project(projects: ServedProjects, query: ProjectQuery) -> str:
    """Returns the project that a request names or implies. Raises RequestError unless the visitor may read it."""
    visitor = projects.access.visitor()
    seen = projects.seen_by(visitor)
    choices = sorted({token.project for token in visitor.tokens}) or seen
    if query.project is None and len(choices) > 1 and projects.main not in choices:
        raise RequestError(400, "bad-request", f"project: give one of {', '.join(choices)}")
    name = query.project or (choices[0] if len(choices) == 1 else projects.main)
    visitor.require_reading(name)
    if name not in seen and name != projects.main:
        raise RequestError(404, "no-project", f"there is no project {name}")
    return name
