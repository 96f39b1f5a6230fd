"""Keeps one comment on a pull request up to date."""

import functools
from collections.abc import Mapping
from typing import Any

from perfboard.analysis.check.outcome import Check
from perfboard.report.check.github.api import Api, GitHubError, TryLater, patiently, token_of
from perfboard.report.check.github.event import Event, PullRequest, field
from perfboard.report.check.markdown import check_markdown
from perfboard.results.json import digest

KEY_VARIABLE = "PERFBOARD_COMMENT_KEY"
MAX_COMMENT = 65_536  # characters; counting bytes keeps within it however GitHub counts them

_SHORTEST_TOKEN = 20  # a shorter one is a placeholder, which may well be part of a name


def comment_on_event(check: Check, environ: Mapping[str, str], key: str) -> list[str]:
    """On the pull request that started this job, if one did. Returns what to tell the user."""
    event = Event(environ)
    if not (pull := event.pull_request):
        return []
    return [_post(Api(environ), event, pull, _body(check, event, key, environ))]


def comment_saved(check: Check, environ: Mapping[str, str], key: str) -> list[str]:
    """From a later job. The report says nothing about where it goes, since a fork's code may have written it."""
    event = Event(environ)
    if event.pull_request:
        return comment_on_event(check, environ, key)
    if not event.follows_a_run:
        raise GitHubError("there is no pull request to comment on: run this on a workflow_run or pull_request event")
    api, body = Api(environ), _body(check, event, key, environ)
    pulls = patiently(lambda: event.pull_requests_of_run(api))
    return [_post(api, event, pull, body) for pull in pulls] or [
        "No comment: no open pull request has the run's commit as its head any more."
    ]


def without_token(text: str, environ: Mapping[str, str]) -> str:
    """A failing benchmark may quote its environment. GitHub masks the token in logs, but not in files or comments."""
    token = token_of(environ)
    return text.replace(token, "***") if len(token) >= _SHORTEST_TOKEN else text


def _body(check: Check, event: Event, key: str, environ: Mapping[str, str]) -> str:
    """Its first line marks it as this project's and this key's."""
    marker = f"<!-- perfboard-check {digest([check.project, key])[:16]} -->\n"
    remarks = ["The pull request's own job wrote these results."] if event.follows_a_run else []
    if event.run_url:
        remarks.append(f"[The run]({event.run_url}) has the job summary.")
    footer = f"\n<sub>{' '.join(remarks)}</sub>\n" if remarks else ""
    page = check_markdown(check, MAX_COMMENT - len((marker + footer).encode()), key)
    return marker + without_token(page, environ) + footer


def _post(api: Api, event: Event, pull: PullRequest, body: str) -> str:
    try:
        return patiently(lambda: _write(api, event.repository, pull, body))
    except GitHubError as error:
        if error.code != 403:
            raise
        raise GitHubError(
            f"{error}. The token is read-only, as it is for a fork: `perfboard comment` in a second workflow can "
            "post the saved report. Otherwise give the job the permission `pull-requests: write`"
        ) from None


def _write(api: Api, repository: str, pull: PullRequest, body: str) -> str:
    comments = f"{repository}/issues/{pull.number}/comments"
    ours = _find(api, comments, marker=body.partition("\n")[0])
    # Asked last, so that a push has the least time to come between this and the write.
    head = field(_if_allowed(api, f"{repository}/pulls/{pull.number}"), "head.sha")
    if head and pull.head and head != pull.head:
        return f"No comment: pull request {pull.number} has a newer commit than this job checked."
    if ours and ours["body"].strip() == body.strip():
        return f"The comment on pull request {pull.number} is up to date."
    if ours:
        try:
            api.call("PATCH", f"{repository}/issues/comments/{ours['id']}", {"body": body})
            return f"Updated the comment on pull request {pull.number}."
        except GitHubError as error:
            if error.code != 404:  # deleted since it was listed
                raise
    api.call("POST", comments, {"body": body})
    return f"Commented on pull request {pull.number}."


def _find(api: Api, comments: str, marker: str) -> Any:
    """Anyone can paste the marker, and a token that may write can edit anyone's comment, so the author counts too."""
    # Only a person's token has a user. A job's or an app's is refused, and writes as a bot.
    me = functools.cache(lambda: field(_if_allowed(api, "/user"), "login"))
    for comment in api.pages(comments):
        if str(field(comment, "body")).startswith(marker):
            author = str(field(comment, "user.login"))
            is_ours = author == me() if me() else author.endswith("[bot]")
            if is_ours:
                return comment
    return None


def _if_allowed(api: Api, path: str) -> Any:
    try:
        return api.call("GET", path)
    except TryLater:
        raise
    except GitHubError:
        return None
