"""Serves the pages that sign in with a token, sign out and list the projects. They need no script."""

import re
from datetime import timedelta
from typing import Any

from flask import Flask, Response, redirect, request
from werkzeug.wrappers import Response as BaseResponse

from perfboard.server.access import BAD_TOKEN, MAX_SIGN_INS, Visitor
from perfboard.server.projects import ServedProjects
from perfboard.store.tokens import session_key_of
from perfboard.ui import urls
from perfboard.ui.markup import render

COOKIE_LIFETIME = timedelta(days=30)

# What may follow a project's root in the address that a sign-in leads back to: printable ASCII without a backslash,
# which leads neither to another site (a second slash) nor to another project.
_OWN_PAGE = re.compile(r"(?!/|p/)[!-\[\]-~]*")


def register(server: Flask, projects: ServedProjects) -> None:
    """Adds /sign-in, /sign-out and /projects to the app."""
    access, home = projects.access, f"{projects.prefix}/"

    @server.get("/sign-in")
    def form() -> Response:
        return _page(projects, "sign_in", 200, next=request.args.get("next", ""), problem="")

    @server.post("/sign-in")
    def sign_in() -> BaseResponse:
        session_key, wanted = session_key_of(request.form.get("token", "").strip()), request.form.get("next", "")
        if (token := access.token_for(session_key)) is None:
            return _page(projects, "sign_in", 401, next=wanted, problem=f"{BAD_TOKEN.capitalize()}.")
        # The new token replaces any earlier one for its project, and revoked ones are dropped.
        held = {key: access.token_for(key) for key in access.session_keys()}
        others = [key for key, other in held.items() if other and other.project != token.project]
        root = f"{projects.root(token.project)}/"
        is_own = wanted.startswith(root) and _OWN_PAGE.fullmatch(wanted.removeprefix(root))
        response = redirect(wanted if is_own else root, 303)
        response.set_cookie(
            access.cookie,
            ".".join([*others, session_key][-MAX_SIGN_INS:]),
            max_age=COOKIE_LIFETIME,
            path=projects.prefix or "/",
            secure=request.headers.get("Origin", "").startswith("https:"),  # the only sign that a proxy uses TLS
            httponly=True,
            samesite="Lax",
        )
        return response

    @server.post("/sign-out")
    def sign_out() -> BaseResponse:
        response = redirect(home, 303)
        response.delete_cookie(access.cookie, path=projects.prefix or "/")
        return response

    @server.get("/projects")
    def listing() -> BaseResponse:
        visitor = access.visitor()
        if not visitor.tokens and not visitor.reads_all:
            return sign_in_required(projects, visitor, "")
        rows = [(name, f"{projects.root(name)}/", visitor.may_triage(name)) for name in projects.seen_by(visitor)]
        return _page(projects, "projects", 200, rows=rows, signed_in=bool(visitor.tokens), locked=visitor.needs_token)


def sign_in_required(projects: ServedProjects, visitor: Visitor, wanted: str) -> BaseResponse:
    """Answers a request for a page that the visitor may not read.

    A browser that is not signed in is redirected to the sign-in form. Anyone else gets the form with a 401 or a 403.
    """
    if not visitor.tokens and "text/html" in request.accept_mimetypes.values():
        return redirect(urls.address(f"{projects.prefix}/sign-in", next=wanted))
    problem = "This page needs a token of another project." if visitor.tokens else ""
    return _page(projects, "sign_in", 403 if visitor.tokens else 401, next=wanted, problem=problem)


def _page(projects: ServedProjects, template: str, status: int, **values: Any) -> Response:
    headers = {"WWW-Authenticate": 'Bearer realm="perfboard"'} if status == 401 else {}
    return Response(str(render(template, prefix=projects.prefix, **values)), status, headers)
