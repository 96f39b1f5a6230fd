"""Serves the dashboard through waitress."""

import errno
import functools
import logging
from typing import Any

from waitress.server import create_server

from perfboard.analysis.project import is_configured
from perfboard.config import Config, load_config
from perfboard.errors import PerfboardError
from perfboard.policy import Policy
from perfboard.runner import git
from perfboard.store import Store
from perfboard.ui.app import create_app


def listen(store: Store, project: str, config: Config, host: str, port: int) -> tuple[Any, str]:
    """A server that is bound but not yet running, and its address."""
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # a page's first load always queues a few requests

    def policy() -> Policy:
        """Read for each page, or a server that runs for weeks would keep undoing an edit to the thresholds."""
        return load_config(config.root).policy

    if is_configured(project, config):
        app = create_app(store, project, config.branch, functools.partial(git.first_parents, config.root), policy)
    else:
        app = create_app(store, project, None, lambda branch: ())
    try:
        server: Any = create_server(app.server, host=host, port=port)
    except (OSError, ValueError) as error:
        in_use = isinstance(error, OSError) and error.errno == errno.EADDRINUSE
        cause = "it is in use; run `perfboard serve` with another --port" if in_use else str(error)
        raise PerfboardError(f"cannot listen on {host} port {port}: {cause}") from None
    address, bound = (
        server.effective_listen[0]
        if hasattr(server, "effective_listen")
        else (server.effective_host, server.effective_port)
    )
    return server, f"http://{f'[{address}]' if ':' in address else address}:{bound}/"
