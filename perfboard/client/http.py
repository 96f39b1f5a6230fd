"""Sends HTTP requests, and decides when to send one again. All of perfboard's requests go through this module.

Its callers talk to a perfboard server, to GitHub and to webhooks, and all of them send secrets. So a request follows no
redirect, takes no password from `.netrc`, and fails with a message that holds no part of any address. The `requests`
library is imported only when a request is sent.
"""

import base64
import json
import math
import os
import random
import re
import socket
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import unquote, urlsplit

from perfboard import __version__
from perfboard.errors import PerfboardError

if TYPE_CHECKING:
    import requests

T = TypeVar("T")

CONNECT_TIMEOUT = 10.0  # seconds
FIRST_BACKOFF, MAX_BACKOFF = 1.0, 60.0  # seconds
TOO_MANY_REQUESTS = 429
TEMPORARY_STATUSES = 408, 425, TOO_MANY_REQUESTS, 500, 502, 503, 504

_CHUNK = 1 << 16
_NAME_MISMATCHES = 62, 64  # OpenSSL's X509_V_ERR_HOSTNAME_MISMATCH and X509_V_ERR_IP_ADDRESS_MISMATCH


class HttpError(PerfboardError):
    """Says that a request failed, and whether it may succeed later.

    `http_status` is 0 if there was no answer. `retry_after` is the pause in seconds that the server asked for; with
    `doubles`, that pause is twice as long at each retry.
    """

    def __init__(
        self,
        message: str,
        http_status: int = 0,
        is_temporary: bool = False,
        retry_after: float = 0.0,
        doubles: bool = False,
    ) -> None:
        super().__init__(message)
        self.http_status, self.is_temporary = http_status, is_temporary
        self.retry_after, self.doubles = retry_after, doubles


@dataclass(frozen=True)
class HttpResponse:
    """Holds a server's answer, whatever its status."""

    status: int
    headers: Mapping[str, str]  # whose names are not case-sensitive
    body: bytes

    @property
    def is_temporary_failure(self) -> bool:
        return self.status in TEMPORARY_STATUSES

    @property
    def retry_after(self) -> float:
        """Returns the seconds that the Retry-After header asks for, as a number or a date; 0 if it has neither."""
        value = self.headers.get("Retry-After", "").strip()
        if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", value):
            return float(value)
        try:
            date = parsedate_to_datetime(value)
            return max(0.0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time())
        except (ValueError, OverflowError):
            return 0.0

    def json(self) -> Any:
        """Returns the parsed body, or None if it is not JSON."""
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError):
            return None


@dataclass(frozen=True)
class RetryPolicy:
    """Limits how often and how long `with_retries` waits for a server."""

    retries: int  # attempts after the first
    max_wait: float  # seconds of one pause
    max_total_wait: float = math.inf
    is_idempotent: bool = True  # the action does no harm if it takes effect twice


def with_retries(action: Callable[[], T], policy: RetryPolicy, on_retry: Callable[[str], None] | None = None) -> T:
    """Calls `action` until it returns, raises an HttpError that is not temporary, or has used up the policy.

    The pauses are an exponential backoff with jitter, and at least as long as the server asks. After most failures
    nobody knows whether the request took effect, so an action that is not idempotent is repeated only after HTTP 429.
    `on_retry` is given a message before each pause.
    """
    retries, waited = 0, 0.0
    while True:
        try:
            return action()
        except HttpError as error:
            is_safe = policy.is_idempotent or error.http_status == TOO_MANY_REQUESTS
            if not (error.is_temporary and is_safe and policy.retries):
                raise
            if retries == policy.retries:
                error.args = (f"{error}, in {retries + 1} tries",)
                raise
            # Without the jitter, the runners that a server's restart has cut off would all come back at once.
            backoff = min(FIRST_BACKOFF * 2**retries, MAX_BACKOFF) * random.uniform(0.5, 1)
            wait = max(backoff, error.retry_after * (2**retries if error.doubles else 1))
            if wait > policy.max_wait or waited + wait > policy.max_total_wait:
                error.args = (f"{error}, and another {wait:.0f} s is too long to wait",)
                raise
            if on_retry:
                on_retry(f"{error}; trying again in {wait:.1f} s")
        time.sleep(wait)
        retries, waited = retries + 1, waited + wait


def is_http_url(url: str) -> bool:
    """Says whether a request can be sent to this address."""
    try:
        parts = urlsplit(url)
        is_well_formed = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return is_well_formed and url.isprintable() and " " not in url


def send(
    method: str, url: str, *, headers: Mapping[str, str], body: bytes | None = None, timeout: float, max_bytes: int
) -> HttpResponse:
    """Sends one request and returns the answer. Raises HttpError only if no whole answer came.

    A user and password in `url` are sent as basic authentication. `timeout` is the longest silence in seconds. Only
    the first `max_bytes` of the answer's body are read, counted after unzipping. The environment's proxies apply.
    """
    import requests

    if not is_http_url(url):
        raise HttpError("it is not an http or https address")
    url, credentials = _split_credentials(url)
    headers = {"User-Agent": f"perfboard/{__version__}", "Accept-Encoding": "gzip", **credentials, **headers}
    connect_timeout = min(timeout, CONNECT_TIMEOUT)
    try:
        # A session is what reads .netrc and follows redirects, so it is only asked for the proxies and the CA bundle.
        with requests.Session() as session:
            settings = session.merge_environment_settings(url, proxies={}, stream=True, verify=None, cert=None)
        with closing(_transport(trusts_system=settings["verify"] is True)) as transport:
            request = requests.Request(method, url, headers, data=body).prepare()
            with transport.send(request, timeout=(connect_timeout, timeout), **settings) as response:
                return HttpResponse(response.status_code, response.headers, _read_body(response, max_bytes))
    except ValueError:
        raise HttpError("its address, or that of the proxy, is not valid") from None
    except OSError as error:  # which includes the errors of requests
        seconds = connect_timeout if isinstance(error, requests.ConnectTimeout) else timeout
        raise HttpError(_describe_failure(error, seconds), is_temporary=True) from None


def _split_credentials(url: str) -> tuple[str, dict[str, str]]:
    """Returns the address without its user and password, and the header that carries them instead."""
    parts = urlsplit(url)
    if parts.username is None:
        return url, {}
    # requests would drop a user who has no password, and could not encode a password outside Latin-1.
    pair = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
    header = {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(), header


def _transport(trusts_system: bool) -> "requests.adapters.HTTPAdapter":
    """Returns an adapter that trusts the certificate authorities that requests does, and optionally the system's too.

    A company installs its own authority in the system, for its GitHub Enterprise server or its proxy. But a user who
    names a bundle in the environment means that bundle alone.
    """
    from requests.adapters import HTTPAdapter

    class SystemTrustAdapter(HTTPAdapter):
        """Starts each TLS connection from Python's default context, to which urllib3 adds the CA bundle."""

        def build_connection_pool_key_attributes(self, *arguments: Any, **named: Any) -> Any:
            host, pool = super().build_connection_pool_key_attributes(*arguments, **named)
            return host, {**pool, "ssl_context": ssl.create_default_context()} if host["scheme"] == "https" else pool

    return SystemTrustAdapter() if trusts_system else HTTPAdapter()


def _read_body(response: "requests.Response", max_bytes: int) -> bytes:
    body, chunks = bytearray(), response.iter_content(_CHUNK)
    while len(body) < max_bytes and (chunk := next(chunks, b"")):
        body += chunk
    del body[max_bytes:]
    return bytes(body)


def _describe_failure(error: BaseException | None, timeout: float) -> str:
    """Says why no answer came. The library's own message is never used: it may hold an address or a password."""
    while error is not None:
        if isinstance(error, TimeoutError):
            return f"there was no answer in {timeout:g} s"
        if isinstance(error, socket.gaierror):
            return "the host was not found"
        if isinstance(error, ssl.SSLCertVerificationError):
            is_mismatch = error.verify_code in _NAME_MISMATCHES  # whose message names the host
            cause = "the certificate is for another host" if is_mismatch else error.verify_message
            return f"the secure connection failed ({cause})"
        if isinstance(error, ssl.SSLError):
            return f"the secure connection failed ({getattr(error, 'reason', None) or type(error).__name__})"
        if isinstance(error, OSError) and isinstance(error.errno, int):
            return os.strerror(error.errno).lower()
        error = error.__cause__ or error.__context__
    return "the connection broke off"
