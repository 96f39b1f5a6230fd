"""Posts JSON to an address that is a secret. No error says any part of it, so none repeats a library's words."""

import base64
import http.client
import json
import os
import socket
import ssl
import time
import urllib.error
import urllib.request
from typing import Any
from urllib.parse import unquote, urlsplit

from perfboard import __version__

TIMEOUT = 10.0
LONGEST_WAIT = 30  # seconds, when told to slow down; more is left to the next run


class DeliveryError(Exception):
    def __init__(self, problem: str, is_about_the_message: bool = False) -> None:
        super().__init__(problem)
        self.is_about_the_message = is_about_the_message


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow with a GET that has no message, and report success."""

    def redirect_request(self, *arguments: Any, **named: Any) -> None:
        return None


def post(url: str, document: object, may_wait: bool = True) -> None:
    try:
        urllib.request.build_opener(_NoRedirects).open(_request(url, document), timeout=TIMEOUT).close()
    except urllib.error.HTTPError as error:
        error.close()
        wait = error.headers.get("Retry-After", "1")
        if error.code == 429 and may_wait and wait.isdecimal() and float(wait) <= LONGEST_WAIT:
            time.sleep(float(wait))
            return post(url, document, may_wait=False)
        raise DeliveryError(f"the answer was HTTP {error.code}", error.code in (400, 413, 422)) from None
    except (ValueError, http.client.InvalidURL):
        raise DeliveryError("it is not an http or https address") from None
    except (OSError, http.client.HTTPException) as error:
        raise DeliveryError(_problem(getattr(error, "reason", error))) from None


def _request(url: str, document: object) -> urllib.request.Request:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError
    headers = {"Content-Type": "application/json", "User-Agent": f"perfboard/{__version__}"}
    if parts.username is not None:  # urllib would take these for part of the host's name
        pair = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
    bare = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    return urllib.request.Request(bare, json.dumps(document).encode(), headers)


def _problem(cause: object) -> str:
    if isinstance(cause, TimeoutError):
        return f"there was no answer in {TIMEOUT:g} s"
    if isinstance(cause, socket.gaierror):
        return "the host was not found"
    if isinstance(cause, ssl.SSLError):
        return f"the secure connection failed ({type(cause).__name__})"
    if isinstance(cause, OSError) and cause.errno:
        return os.strerror(cause.errno).lower()
    return "the connection broke off"
