"""Decides who may read a project, and who may upload to it and triage its alerts.

Access is by *tokens*, each of which is for one project and may allow writing. A program sends its token as a bearer
token. A browser keeps a hash of it, the *session key*, in a cookie. To *triage* an alert is to set its state, its note
or its link.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass

from flask import g, request

from perfboard.errors import PerfboardError
from perfboard.results.json import digest
from perfboard.results.protocol import OTHER_PROJECT
from perfboard.server.cross_site import is_loopback
from perfboard.server.errors import RequestError
from perfboard.store import ResultStore
from perfboard.store.tokens import Token, session_key_of

MAX_SIGN_INS = 20  # projects that one browser can be signed in to at once
BAD_TOKEN = "the token is not known here, or has been revoked"

_PROXY_HEADER = re.compile(r"via|(.*-)?(forwarded|original|envoy)(-.*)?|.*-(real|client|connecting)-ip", re.IGNORECASE)


@dataclass(frozen=True)
class AccessRules:
    """Holds the options of `perfboard serve` that affect access."""

    is_local: bool  # the server listens on a loopback address
    has_proxy: bool = False  # it was started for a proxy, through which other machines reach it
    triage: bool | None = None  # --triage or --no-triage; None if neither was given
    read_only: bool = False
    public: bool = False  # reading needs no token, even if there are tokens


@dataclass(frozen=True)
class Visitor:
    """Describes the sender of one request, and says what they may do. Each `require_` method raises RequestError."""

    rules: AccessRules
    tokens: Collection[Token]
    needs_token: bool  # the store has tokens
    is_relayed: bool  # the request shows that it came through a proxy

    @property
    def is_local_user(self) -> bool:
        """Says whether the request comes straight from this machine to a server without tokens, and so is trusted."""
        return self.rules.is_local and not (self.rules.has_proxy or self.is_relayed or self.needs_token)

    @property
    def reads_all(self) -> bool:
        """Says whether the visitor may read every project.

        If the store has no tokens, a request through a proxy may read only if an option of the server allows for that:
        --public, --read-only, --triage, --allow-host or --prefix.
        """
        rules = self.rules
        is_open = rules.read_only or (rules.is_local and (rules.has_proxy or rules.triage is True))
        return rules.public or self.is_local_user or (is_open and not self.needs_token)

    def may_read(self, project: str) -> bool:
        return self.reads_all or any(token.project == project for token in self.tokens)

    def may_upload(self, project: str | None) -> bool:
        """Says whether the visitor may upload to a project or, given None, to any project."""
        has_token = any(token.writes and project in (None, token.project) for token in self.tokens)
        return (self.is_local_user or has_token) and not self.rules.read_only

    def may_triage(self, project: str) -> bool:
        is_left_to_proxy = self.rules.triage is True and self.rules.is_local and not self.needs_token
        return self.has_triage and (is_left_to_proxy or self.may_upload(project))

    @property
    def has_triage(self) -> bool:
        """Says whether the server takes triage from anyone at all."""
        return self.rules.triage is not False and not self.rules.read_only

    def require_reading(self, project: str) -> None:
        if not self.may_read(project):
            raise self._denial("read", project)

    def require_upload(self, project: str | None) -> None:
        if self.rules.read_only:
            raise RequestError(403, "read-only", "this server is read-only")
        if not self.may_upload(project):
            raise self._denial("write", project)
        g.is_writer = True

    def require_triage(self, project: str) -> None:
        if not self.has_triage:
            raise RequestError(403, "read-only", "triage is switched off on this server")
        if not self.may_triage(project):
            raise self._denial("write", project)
        g.is_writer = True

    def _denial(self, scope: str, project: str | None) -> RequestError:
        """Returns the error for a missing "read" or "write" right. It is the same whether or not the project exists."""
        if not self.tokens:
            why = " behind a proxy" if self.rules.is_local and not self.needs_token else ""
            return RequestError(401, "no-token", f"this needs a {scope} token{why}; `perfboard token create` makes one")
        if project is None or any(token.project == project for token in self.tokens):
            return RequestError(403, "read-token", "this needs a write token, and the one given can only read")
        own = ", ".join(token.project for token in self.tokens)
        return RequestError(403, OTHER_PROJECT, f"the token is for project {own}, not for {project}")


def _is_relayed() -> bool:
    """Says whether the request shows any sign of a proxy. A visitor who forges one only loses rights."""
    return (
        any(_PROXY_HEADER.fullmatch(name) for name, _ in request.headers)
        # nginx adds no header unless it is told to. But it has long defaulted to HTTP/1.0, which no browser uses.
        or request.environ["SERVER_PROTOCOL"] == "HTTP/1.0"
        or not is_loopback(request.remote_addr or "")
    )


class AccessControl:
    """Identifies the sender of each request.

    Tokens are looked up every time, so making the first one or revoking one takes effect at once.
    """

    def __init__(self, store: ResultStore, rules: AccessRules) -> None:
        self._tokens, self._rules = store.tokens(), rules
        self.cookie = f"perfboard-{digest(store.name)[:8]}"  # servers on one host share a browser's cookies

    def require_protection(self, host: str) -> None:
        """Refuses to start a server that other machines can reach, unless it has a token in force or is read-only."""
        rules = self._rules
        if not (rules.is_local or rules.read_only or any(not token.revoked for token in self._tokens.all())):
            raise PerfboardError(
                f"other machines can reach {host}, and the store has no token in force; make one with "
                "`perfboard token create --write`, or give --read-only to let anyone read and nobody write"
            )

    def visitor(self) -> Visitor:
        """Returns the sender of the current request, by its bearer token or else its cookie.

        Any other kind of Authorization header is taken to be meant for a proxy, and is ignored.
        """
        if "visitor" not in g:
            kind, _, secret = request.headers.get("Authorization", "").partition(" ")
            is_bearer = kind.lower() == "bearer"
            session_keys = [session_key_of(secret.strip())] if is_bearer else self.session_keys()
            tokens = self._tokens.find_active(session_keys) if session_keys else []
            if is_bearer and not tokens:
                raise RequestError(401, "bad-token", BAD_TOKEN)
            g.visitor = Visitor(self._rules, tokens, bool(tokens) or self._tokens.exist(), _is_relayed())
        visitor: Visitor = g.visitor
        return visitor

    def session_keys(self) -> list[str]:
        """Returns the session keys in the request's cookie, one for each sign-in, the latest last."""
        return list(filter(None, request.cookies.get(self.cookie, "").split(".")))[-MAX_SIGN_INS:]

    def token_for(self, session_key: str) -> Token | None:
        return next(iter(self._tokens.find_active([session_key])), None)
