"""Implements `perfboard token`, whose commands make, list and revoke a server's tokens."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from perfboard.cli.options import Db, Format, OutputFormat, ProjectName
from perfboard.cli.output import console, echo, print_json, warn
from perfboard.config import load_config
from perfboard.errors import PerfboardError
from perfboard.results.json import to_jsonable

if TYPE_CHECKING:
    from perfboard.store.tokens import Token


def create(
    project: Annotated[
        str | None, typer.Option(metavar="NAME", help="Its project. Default: the configured one, else the only one.")
    ] = None,
    writes: Annotated[bool, typer.Option("--write/--read", help="Whether it may also upload and triage.")] = False,
    name: Annotated[str, typer.Option(metavar="TEXT", help="Whose it is, or what it is for.")] = "",
    db: Db = None,
    output_format: OutputFormat = Format.TEXT,
) -> None:
    """Make a token and print it, this once.

    From the first token on, the server asks for one.

    \b
    Example:
      perfboard token create --project shop --write --name nightly
    """
    from perfboard.analysis.project import choose_project
    from perfboard.store import ResultStore

    if project == "":
        raise PerfboardError("--project needs a name")
    config = load_config(db=db)
    with ResultStore(config.db_to_write()) as store:
        project = project or (choose_project(store, None, config.project) if store.projects() else config.project)
        token, secret = store.tokens().create(to_jsonable(project), writes, to_jsonable(name))
    if output_format is Format.JSON:
        print_json(_document(token) | {"token": secret})
    else:
        warn(f"Token {token.id}, to {_scope(token)} project {token.project}. Keep it now: it is not shown again.")
        print(secret)


def list_(db: Db = None, project: ProjectName = None, output_format: OutputFormat = Format.TEXT) -> None:
    """List the tokens, without their secrets.

    \b
    Example:
      perfboard token list
    """
    from rich.table import Table

    from perfboard.report.escaping import one_line
    from perfboard.store import ResultStore

    with ResultStore(load_config(db=db).db, create=False) as store:
        tokens = [token for token in store.tokens().all() if project in (None, token.project)]
    if output_format is Format.JSON:
        print_json([_document(token) for token in tokens])
        return
    table = Table("token", "project", "scope", "name", "created", "revoked", box=None, pad_edge=False)
    for token in tokens:
        days = (f"{time:%Y-%m-%d}" if time else "" for time in (token.created, token.revoked))
        table.add_row(str(token.id), one_line(token.project, 80), _scope(token), one_line(token.name, 80), *days)
    console().print(table if tokens else "There is no token; `perfboard token create` makes one.")


def revoke(
    which: Annotated[str, typer.Argument(metavar="TOKEN", help="Its number in the list, or the token itself.")],
    forget: Annotated[
        bool, typer.Option("--forget", help="Also delete it from the list. With no token left, loopback needs none.")
    ] = False,
    db: Db = None,
    output_format: OutputFormat = Format.TEXT,
) -> None:
    """Revoke a token.

    A running server refuses it at once, and so ends the sign-ins with it.

    \b
    Example:
      perfboard token revoke 3
    """
    from perfboard.store import ResultStore
    from perfboard.store.tokens import session_key_of

    with ResultStore(load_config(db=db).db, create=False) as store:
        tokens = store.tokens()
        numbers = [token.id for token in tokens.all() if str(token.id) == which]
        numbers = numbers or [token.id for token in tokens.find_active([session_key_of(which)])]
        if not numbers:  # the error does not repeat the argument, which may be a secret
            raise PerfboardError("that is not a token in force or a token's number; `perfboard token list` has them")
        token = tokens.revoke(numbers[0], forget)
    if output_format is Format.JSON:
        print_json(_document(token))
    else:
        echo(f"token {token.id} of project {token.project} is revoked")


def _scope(token: Token) -> str:
    return "write" if token.writes else "read"


def _document(token: Token) -> dict[str, object]:
    return {name: value for name, value in to_jsonable(token).items() if name != "writes"} | {"scope": _scope(token)}
