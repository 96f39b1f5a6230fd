"""Turns any error into an HTTP response: JSON under /api/, and plain text elsewhere."""

import json
import logging

from flask import Flask, Response, g, request
from werkzeug.exceptions import HTTPException

from perfboard.errors import PerfboardError
from perfboard.report.escaping import escape_for_terminal, one_line
from perfboard.results.protocol import OTHER_PROJECT
from perfboard.results.runfile import RunFileError
from perfboard.store import StoreError

RETRY_SECONDS = 5
LOG = logging.getLogger("perfboard.server")


class RequestError(Exception):
    """Refuses a request with an HTTP status. `code` is for programs, and stays the same if the message is reworded."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


def register_error_handler(server: Flask) -> None:
    """Makes the app answer every exception with one line, and with the headers that its status calls for."""

    @server.errorhandler(Exception)
    def answer(error: Exception) -> Response:
        failure = _as_request_error(error)
        message = one_line(str(failure), 1000)
        response = Response(f"{message}\n", failure.status, mimetype="text/plain")
        if request.path.startswith("/api/"):
            response.data, response.mimetype = json.dumps({"error": message, "code": failure.code}), "application/json"
        if failure.status == 401 or failure.code in ("read-token", OTHER_PROJECT):
            response.headers["WWW-Authenticate"] = 'Bearer realm="perfboard"'
        if failure.status == 503:
            response.headers["Retry-After"] = str(RETRY_SECONDS)
        if methods := getattr(error, "valid_methods", None):
            response.allow.update(methods)
        return response


def _as_request_error(error: Exception) -> RequestError:
    """Chooses the status, code and message for an exception, and logs it if the fault is the server's."""
    if isinstance(error, RequestError):
        return error
    if isinstance(error, HTTPException):
        return RequestError(error.code or 500, error.name.lower().replace(" ", "-"), error.description or error.name)
    if isinstance(error, StoreError):
        LOG.error("error: %s", escape_for_terminal(str(error)))
        # The cause says where the store is, which only someone who may write to it is told.
        cause = str(error) if g.get("is_writer") else "the store cannot be used; the server's log says why"
        return RequestError(503, "store", cause)
    if isinstance(error, PerfboardError | RunFileError):
        return RequestError(400, "bad-request", str(error))
    LOG.error("a request failed", exc_info=error)
    return RequestError(500, "internal", "the request failed; the server's log has the traceback")
