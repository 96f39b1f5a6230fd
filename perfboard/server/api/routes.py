"""What a route of the API is, and what the routes share: choosing the project, and paging."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from perfboard.results.model import MAX_NUMBER
from perfboard.server.errors import RequestError
from perfboard.server.projects import ServedProjects

Item = TypeVar("Item")
Document = dict[str, Any]


class Strict(BaseModel):
    """A misspelt filter would otherwise seem to have been applied."""

    model_config = ConfigDict(extra="forbid")


class OfProject(Strict):
    project: str | None = Field(None, description="Else the token's, else the server's own, else the only one.")


class Paged(OfProject):
    offset: int = Field(0, ge=0, le=MAX_NUMBER, description="How many to leave out at the start.")
    limit: int = Field(1000, ge=1, le=10_000, description="At most this many; `total` says how many there are.")

    def page(self, items: Sequence[Item]) -> Sequence[Item]:
        return items[self.offset : self.offset + self.limit]


@dataclass(frozen=True)
class Route:
    """`handle` gets the projects, the query and any body. Its docstring describes the route."""

    method: str
    path: str
    handle: Callable[..., Document | tuple[Document, int]]
    answer: type[BaseModel]
    query: type[BaseModel] = Strict  # with the parameters in the path
    body: type[BaseModel] | None = None
    upload: type[BaseModel] | None = None  # a body that `handle` reads itself, once it knows the sender
    is_open: bool = False  # it needs no token


def readable_project(projects: ServedProjects, query: OfProject) -> str:
    """The project that is asked for, if the visitor may read it."""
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
