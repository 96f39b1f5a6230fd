"""Keeps other web sites from reading or writing through a visitor's browser."""

import ipaddress
from collections.abc import Collection
from urllib.parse import urlsplit

from flask import Flask, Response, request

from perfboard.server.errors import RequestError


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def refuse_other_sites(server: Flask, is_local: bool, names: Collection[str]) -> None:
    """Adds checks of the Host and Origin headers to every request, and protective headers to every response.

    The Host check stops DNS rebinding: any site can point a name of its own at 127.0.0.1, so a local server answers
    only to loopback names and `names`. The Origin check stops cross-site request forgery.
    """
    allowed = {_host(name if "://" in name else f"//{name}") for name in names} - {""}

    @server.before_request
    def check() -> None:
        address, origin = request.headers.get("Host", ""), request.headers.get("Origin")
        host = _host(f"//{address}")
        if is_local and not is_loopback(host) and host not in allowed:
            reason = "perfboard does not answer to this host name; give it to `perfboard serve --allow-host`"
            raise RequestError(403, "host", reason)
        is_own = origin is None or origin.partition("://")[2] == address or _host(origin) in allowed
        # An allowed name matches any port, and so does a cookie. Only the browser can say that a page is on another.
        is_foreign = origin is not None and request.headers.get("Sec-Fetch-Site") in ("same-site", "cross-site")
        if is_foreign or not is_own:
            reason = "perfboard does not answer requests from other sites; behind a proxy, give --allow-host"
            raise RequestError(403, "origin", reason)

    @server.after_request
    def protect(response: Response) -> Response:
        response.headers["Content-Security-Policy"] = "frame-ancestors 'self'"
        response.headers["X-Content-Type-Options"] = "nosniff"
        if response.mimetype not in ("text/css", "text/javascript", "application/javascript", "image/svg+xml"):
            response.headers["Cache-Control"] = "no-store"  # or a proxy might show it to the next visitor
        return response


def _host(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
