"""Requests to a server's API, with retries. The token goes to the address that was given and nowhere else."""

import contextlib
import os
import random
import re
import socket
import ssl
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests

from perfboard import __version__
from perfboard.errors import PerfboardError
from perfboard.results.protocol import API

TOKEN_VARIABLE = "PERFBOARD_TOKEN"
NEEDS_HTTPS = "needs-https"  # the code given to a proxy's 400, which says nothing about the run
RETRIES = 4
FIRST_WAIT = 1.0  # seconds; it doubles
LONGEST_WAIT = 60.0  # a server that asks for more is left to the next time
TIMEOUTS = 10.0, 120.0  # to connect, and then without an answer

_TEMPORARY = 408, 425, 429, 500, 502, 503, 504


class ServerError(PerfboardError):
    """`http` is 0 if there was no answer, and `code` is empty if the answer was not perfboard's."""

    def __init__(self, message: str, http: int = 0, code: str = "", wait: float = 0.0) -> None:
        super().__init__(message)
        self.http, self.code, self.wait = http, code, wait


class ServerClient:
    def __init__(self, url: str, retries: int = RETRIES, on_retry: Callable[[str], None] = lambda words: None) -> None:
        self.url, self._retries, self._on_retry = _checked(url), retries, on_retry
        self._token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if not re.fullmatch(r"[!-~]*", self._token):
            raise PerfboardError(f"{TOKEN_VARIABLE} holds characters that no token has")

    def call(
        self, path: str, query: Mapping[str, str] | None = None, zipped: bytes | None = None, retry: bool = True
    ) -> dict[str, Any]:
        """With `zipped`, a POST. Repeating one is safe, since a run that is sent twice changes nothing."""
        tries = 0
        while True:
            try:
                return self._once(path, query, zipped)
            except ServerError as error:
                if error.http not in (0, *_TEMPORARY) or tries == self._retries or not retry:
                    raise
                if error.wait > LONGEST_WAIT:
                    message = f"{error}, and asks for a pause of {error.wait:.0f} s"
                    raise ServerError(message, error.http, error.code, error.wait) from None
                # At random, or the runners that a restart has cut off would all come back at once.
                wait = max(error.wait, min(FIRST_WAIT * 2**tries, LONGEST_WAIT) * random.uniform(0.5, 1))
                self._on_retry(f"{error}; trying again in {wait:.1f} s")
                time.sleep(wait)
                tries += 1

    def _once(self, path: str, query: Mapping[str, str] | None, zipped: bytes | None) -> dict[str, Any]:
        headers = {"User-Agent": f"perfboard/{__version__}", "Accept": "application/json"}
        if zipped:
            headers |= {"Content-Type": "application/json", "Content-Encoding": "gzip"}
        try:
            response = requests.request(
                "POST" if zipped else "GET",
                f"{self.url}{API}{path}",
                params=query,
                data=zipped,
                headers=headers,
                auth=self._sign if self._token else None,
                timeout=TIMEOUTS,
                allow_redirects=False,
            )
        except (OSError, ValueError) as error:
            raise ServerError(f"the server {self.url} cannot be reached: {_cause(error)}") from None
        try:
            document = response.json()
        except (ValueError, RecursionError):
            document = None
        if response.status_code in (200, 201) and isinstance(document, dict):
            return document
        raise self._refusal(response, document if isinstance(document, dict) else {})

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _refusal(self, response: requests.Response, document: Mapping[str, Any]) -> ServerError:
        http = response.status_code
        code = str(document.get("code", "")) if "error" in document else ""
        if code:
            why = f": {str(document['error'])[:1000]}"
            if code == "no-token":
                why += f", for {TOKEN_VARIABLE}"
        elif http == 400 and self.url.startswith("http:") and b"HTTPS" in response.content:
            code, why = NEEDS_HTTPS, ": it speaks HTTPS, so start its address with https://"
        elif response.is_redirect:
            why = f", a redirect to {self._target(response)}, which is not followed; give the server's own address"
        else:
            why = "" if http in (413, *_TEMPORARY) else ", but not as perfboard does; check the address and its prefix"
        message = f"the server {self.url} answered HTTP {http}{why}"
        message = message.replace(self._token, "***") if self._token else message
        return ServerError(message, http, code, _seconds(response.headers.get("Retry-After", "")))

    def _target(self, response: requests.Response) -> str:
        """Less the credentials and the query, which may be secrets."""
        try:
            parts = urlsplit(urljoin(self.url, response.headers["Location"]))
        except ValueError:
            return "another address"
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"[:200]


def _checked(url: str) -> str:
    """A wrong one is not repeated: it may hold a secret."""
    if "@" in url or "?" in url:
        raise PerfboardError(f"the server's address takes no credentials or query; put the token in {TOKEN_VARIABLE}")
    url = url.strip()
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if re.fullmatch(r"https?://[^\s#]+", url) and parts.hostname and parts.port != 0:
            return url.rstrip("/").removesuffix(API)
    raise PerfboardError("the server must be an http or https address, such as http://127.0.0.1:8050")


def _seconds(retry_after: str) -> float:
    """It is a number of seconds or a date."""
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", retry_after.strip()):
        return float(retry_after)
    try:
        then = parsedate_to_datetime(retry_after)
        return max(0.0, (then.replace(tzinfo=then.tzinfo or UTC) - datetime.now(UTC)).total_seconds())
    except (ValueError, OverflowError):
        return 0.0


def _cause(error: BaseException | None) -> str:
    """In our own words, since a library's may hold a proxy's password."""
    while error is not None:
        if isinstance(error, TimeoutError):
            return "there was no answer in time"
        if isinstance(error, socket.gaierror):
            return "the host was not found"
        if isinstance(error, ssl.SSLError):
            return f"the secure connection failed ({getattr(error, 'verify_message', None) or error.reason})"
        if isinstance(error, OSError) and isinstance(error.errno, int):
            return os.strerror(error.errno).lower()
        error = error.__cause__ or error.__context__
    return "the connection broke off"
