"""Implements `perfboard serve`, which serves the dashboard and the API."""

import contextlib
import os
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from perfboard.cli.options import Db, Host, Port
from perfboard.cli.output import warn
from perfboard.config import Config, load_config
from perfboard.errors import PerfboardError


def serve(
    db: Db = None,
    project: Annotated[
        str | None, typer.Option(metavar="NAME", help="The project on the front page; the others are under /p/NAME.")
    ] = None,
    host: Host = "127.0.0.1",
    port: Port = 8050,
    triage: Annotated[
        bool | None,
        typer.Option(
            help="Let a proxy's visitors triage alerts while the store has no token. --no-triage lets nobody."
        ),
    ] = None,
    names: Annotated[
        list[str] | None,
        typer.Option(
            "--allow-host", metavar="NAME", help="A host name by which a proxy reaches the server; may be repeated."
        ),
    ] = None,
    prefix: Annotated[str, typer.Option(metavar="/PATH", help="The URL path under which a proxy serves it.")] = "",
    read_only: Annotated[bool, typer.Option("--read-only", help="Refuse uploads and triage.")] = False,
    public: Annotated[bool, typer.Option("--public", help="Let anyone read, even if there are tokens.")] = False,
) -> None:
    """Serve the dashboard and the JSON API until interrupted.

    On another address than loopback, it needs a token (see `perfboard token`) or --read-only. Uploads through
    a proxy, or under --prefix, need a token too.

    \b
    Example:
      perfboard serve --port 8080
    """
    if read_only and triage:
        raise PerfboardError("--read-only takes no triage; give only one of it and --triage")
    # A store that the user names is created, to receive uploads. A missing default store means the wrong folder.
    create = bool(db or os.environ.get("PERFBOARD_DB")) and not read_only
    options = {"prefix": prefix, "read_only": read_only, "public": public}
    serve_dashboard(load_config(db=db), project, host, port, triage, names or (), create, **options)


def serve_dashboard(
    config: Config,
    project: str | None,
    host: str,
    port: int,
    triage: bool | None = None,
    names: Sequence[str] = (),
    create: bool = False,
    **options: Any,
) -> None:
    """Serves the store until interrupted.

    `create` allows a store that does not exist yet. `triage`, the allowed host `names` and `options` go to `listen`.
    """
    from perfboard.plugins.pages import dashboard_pages
    from perfboard.plugins.projects import detectors_for
    from perfboard.server.app import listen, reduce_gc_pauses
    from perfboard.store import ResultStore

    with ResultStore(config.db_to_write() if create else config.db, create) as store:
        tokens = store.tokens().all()
        known = sorted({*store.projects(), *(token.project for token in tokens if not token.revoked)})
        if project and known and project not in known:
            raise PerfboardError(f"the store has no project {project}; give --project one of {', '.join(known)}")
        name = project or (known[0] if len(known) == 1 else config.project)
        server, url = listen(
            store,
            name,
            config,
            host,
            port,
            pages=dashboard_pages(),
            detectors=detectors_for,
            triage=triage,
            names=names,
            **options,
        )
        what = f"project {name}" if set(known) <= {name} else f"projects {', '.join(known)}"
        warn(f"Serving {what} at {url} (Ctrl-C stops)")
        if not store.projects():
            warn(f"The store {store.name} has no runs yet; `perfboard push` sends some.")
        if tokens and all(token.revoked for token in tokens):
            warn("warning: every token is revoked; `perfboard token create` makes another")
        with contextlib.suppress(KeyboardInterrupt), reduce_gc_pauses():
            server.run()
