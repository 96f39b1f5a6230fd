"""Calls a perfboard server's JSON API. The token goes to the address that was given and nowhere else."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlencode, urljoin, urlsplit

from perfboard.client.http import HttpError, HttpResponse, RetryPolicy, is_http_url, send, with_retries
from perfboard.errors import PerfboardError
from perfboard.results.protocol import API

TOKEN_VARIABLE = "PERFBOARD_TOKEN"
NEEDS_HTTPS = "needs-https"  # the code given to a proxy's 400, which says nothing about the run
RETRIES = 4
MAX_WAIT = 60.0  # seconds; a server that asks for a longer pause is left to the next push
TIMEOUT = 120.0  # seconds without an answer
MAX_ANSWER = 1 << 30  # bytes; a baseline holds every run of a commit


class ServerError(HttpError):
    """Says that a call to the server failed."""

    code = ""  # the API's error code; empty if the answer was not perfboard's


class ServerClient:
    """Calls the server at `url`, with the token in PERFBOARD_TOKEN if there is one."""

    def __init__(self, url: str, retries: int = RETRIES, on_retry: Callable[[str], None] | None = None) -> None:
        self.url, self._retries, self._on_retry = _base_url(url), retries, on_retry
        self._token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if not re.fullmatch(r"[!-~]*", self._token):
            raise PerfboardError(f"{TOKEN_VARIABLE} holds characters that no token has")

    def call(
        self, path: str, query: Mapping[str, str] | None = None, zipped: bytes | None = None, retry: bool = True
    ) -> dict[str, Any]:
        """Returns the JSON answer to a GET, or to a POST of the gzipped run `zipped`. Raises ServerError.

        A POST is safe to repeat, because a run that is sent twice is stored once.
        """
        url = f"{self.url}{API}{path}" + (f"?{urlencode(query)}" if query else "")
        policy = RetryPolicy(self._retries if retry else 0, MAX_WAIT)
        return with_retries(lambda: self._call_once(url, zipped), policy, self._on_retry)

    def _call_once(self, url: str, zipped: bytes | None) -> dict[str, Any]:
        method, headers = "GET", {"Accept": "application/json"}
        if zipped:
            method = "POST"
            headers |= {"Content-Type": "application/json", "Content-Encoding": "gzip"}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        try:
            response = send(method, url, headers=headers, body=zipped, timeout=TIMEOUT, max_bytes=MAX_ANSWER)
        except HttpError as error:
            raise ServerError(f"the server {self.url} cannot be reached: {error}", 0, error.is_temporary) from None
        document = response.json()
        if response.status in (200, 201) and isinstance(document, dict):
            return document
        raise self._error(response, document if isinstance(document, dict) else {})

    def _error(self, response: HttpResponse, document: Mapping[str, Any]) -> ServerError:
        """Explains an answer that is not a success, which may be the server's or that of a proxy before it."""
        status = response.status
        code = str(document.get("code", "")) if "error" in document else ""
        if code:
            why = f": {str(document['error'])[:1000]}"
            if code == "no-token":
                why += f", for {TOKEN_VARIABLE}"
        elif status == 400 and self.url.startswith("http:") and b"HTTPS" in response.body:
            code, why = NEEDS_HTTPS, ": it speaks HTTPS, so start its address with https://"
        elif 300 <= status < 400 and "Location" in response.headers:
            target = self._redirect_target(response)
            why = f", a redirect to {target}, which is not followed; give the server's own address"
        elif status == 413 or response.is_temporary_failure:
            why = ""
        else:
            why = ", but not as perfboard does; check the address and its prefix"
        message = f"the server {self.url} answered HTTP {status}{why}"
        message = message.replace(self._token, "***") if self._token else message
        error = ServerError(message, status, response.is_temporary_failure, response.retry_after)
        error.code = code
        return error

    def _redirect_target(self, response: HttpResponse) -> str:
        """Returns where a redirect leads, without the credentials and the query, which may be secrets."""
        try:
            parts = urlsplit(urljoin(self.url, response.headers["Location"]))
        except ValueError:
            return "another address"
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"[:200]


def _base_url(url: str) -> str:
    """Checks a server's address, and returns it without the API's path. No error repeats it: it may hold a secret."""
    if "@" in url or "?" in url:
        raise PerfboardError(f"the server's address takes no credentials or query; put the token in {TOKEN_VARIABLE}")
    url = url.strip()
    if "#" in url or not is_http_url(url):
        raise PerfboardError("the server must be an http or https address, such as http://127.0.0.1:8050")
    return url.rstrip("/").removesuffix(API)
