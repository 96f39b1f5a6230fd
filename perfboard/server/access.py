"""Who may read a project, and who may write to it."""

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

MAX_SIGN_INS = 20  # at once in one browser, each to another project
BAD_TOKEN = "the token is not known here, or has been revoked"

_PROXY_HEADER = re.compile(r"via|(.*-)?(forwarded|original|envoy)(-.*)?|.*-(real|client|connecting)-ip", re.IGNORECASE)


@dataclass(frozen=True)
class AccessRules:
    is_local: bool  # it listens on a loopback address
    has_proxy: bool = False  # it was told of one, so other machines reach it all the same
    triage: bool | None = None
    read_only: bool = False
    public: bool = False  # reading needs no token, even if there are tokens


@dataclass(frozen=True)
class Visitor:
    rules: AccessRules
    tokens: Collection[Token]
    needs_token: bool  # the store has some
    is_relayed: bool  # the request shows that it came through a proxy

    @property
    def is_local_user(self) -> bool:
        return self.rules.is_local and not (self.rules.has_proxy or self.is_relayed or self.needs_token)

    @property
    def reads_all(self) -> bool:
        """Without tokens, a proxy's visitors may read only if the server was started for them."""
        rules = self.rules
        is_open = rules.read_only or (rules.is_local and (rules.has_proxy or rules.triage is True))
        return rules.public or self.is_local_user or (is_open and not self.needs_token)

    def may_read(self, project: str) -> bool:
        return self.reads_all or any(token.project == project for token in self.tokens)

    def may_upload(self, project: str | None) -> bool:
        """None asks about any project."""
        has_token = any(token.writes and project in (None, token.project) for token in self.tokens)
        return (self.is_local_user or has_token) and not self.rules.read_only

    def may_triage(self, project: str) -> bool:
        is_left_to_proxy = self.rules.triage is True and self.rules.is_local and not self.needs_token
        return self.has_triage and (is_left_to_proxy or self.may_upload(project))

    @property
    def has_triage(self) -> bool:
        """Whether the server takes it from anyone."""
        return self.rules.triage is not False and not self.rules.read_only

    def require_reading(self, project: str) -> None:
        if not self.may_read(project):
            raise self._lacking("read", project)

    def require_upload(self, project: str | None) -> None:
        if self.rules.read_only:
            raise RequestError(403, "read-only", "this server is read-only")
        if not self.may_upload(project):
            raise self._lacking("write", project)
        g.is_writer = True

    def require_triage(self, project: str) -> None:
        if not self.has_triage:
            raise RequestError(403, "read-only", "triage is switched off on this server")
        if not self.may_triage(project):
            raise self._lacking("write", project)
        g.is_writer = True

    def _lacking(self, scope: str, project: str | None) -> RequestError:
        """It says the same whether the project exists or not."""
        if not self.tokens:
            why = " behind a proxy" if self.rules.is_local and not self.needs_token else ""
            return RequestError(401, "no-token", f"this needs a {scope} token{why}; `perfboard token create` makes one")
        if project is None or any(token.project == project for token in self.tokens):
            return RequestError(403, "read-token", "this needs a write token, and the one given can only read")
        own = ", ".join(token.project for token in self.tokens)
        return RequestError(403, OTHER_PROJECT, f"the token is for project {own}, not for {project}")


def _is_relayed() -> bool:
    """Whether the request shows any sign of a proxy. A visitor who forges one only loses rights."""
    return (
        any(_PROXY_HEADER.fullmatch(name) for name, _ in request.headers)
        # nginx adds no header unless it is told to, but long spoke HTTP/1.0 by default, which no browser does.
        or request.environ["SERVER_PROTOCOL"] == "HTTP/1.0"
        or not is_loopback(request.remote_addr or "")
    )


class AccessControl:
    """Tokens are looked up for each request, so making the first one or revoking one holds at once."""

    def __init__(self, store: ResultStore, rules: AccessRules) -> None:
        self._tokens, self._rules = store.tokens(), rules
        self.cookie = f"perfboard-{digest(store.name)[:8]}"  # servers on one host share a browser's cookies

    def require_protection(self, host: str) -> None:
        rules = self._rules
        if not (rules.is_local or rules.read_only or any(not token.revoked for token in self._tokens.all())):
            raise PerfboardError(
                f"other machines can reach {host}, and the store has no token in force; make one with "
                "`perfboard token create --write`, or give --read-only to let anyone read and nobody write"
            )

    def visitor(self) -> Visitor:
        """The one who makes this request. Another kind of Authorization is a proxy's, and none of our business."""
        if "visitor" not in g:
            kind, _, secret = request.headers.get("Authorization", "").partition(" ")
            is_bearer = kind.lower() == "bearer"
            proofs = [session_key_of(secret.strip())] if is_bearer else self.proofs()
            tokens = self._tokens.find_active(proofs) if proofs else []
            if is_bearer and not tokens:
                raise RequestError(401, "bad-token", BAD_TOKEN)
            g.visitor = Visitor(self._rules, tokens, bool(tokens) or self._tokens.exist(), _is_relayed())
        visitor: Visitor = g.visitor
        return visitor

    def proofs(self) -> list[str]:
        """Of the tokens that the browser has signed in with, the latest last."""
        return list(filter(None, request.cookies.get(self.cookie, "").split(".")))[-MAX_SIGN_INS:]

    def token_for(self, proof: str) -> Token | None:
        return next(iter(self._tokens.find_active([proof])), None)
