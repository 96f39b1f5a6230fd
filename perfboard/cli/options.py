"""Declares the options that several commands share."""

import enum
from typing import Annotated

import typer


class Format(enum.StrEnum):
    """Lists the choices of `--format` for a command that prints text or JSON."""

    TEXT = "text"
    JSON = "json"


Db = Annotated[
    str | None,
    typer.Option(
        metavar="PATH|URL",
        help="The store. Default: PERFBOARD_DB, else [tool.perfboard] db, else .perfboard/results.db.",
    ),
]
ProjectName = Annotated[
    str | None, typer.Option("--project", metavar="NAME", help="Which project, in a store with several.")
]
OutputFormat = Annotated[Format, typer.Option("--format", help="How to print the result.")]
NoCode = Annotated[
    bool, typer.Option("--no-code", help="Leave generated code and all other artifacts out of the HTML.")
]
Server = Annotated[
    str | None,
    typer.Option(metavar="URL", help="A perfboard server. Default: PERFBOARD_SERVER, else [tool.perfboard] server."),
]
Host = Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="The port to listen on; 0 takes a free one.")]
