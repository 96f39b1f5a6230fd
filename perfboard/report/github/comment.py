"""Keeps one comment with a check's report up to date on a pull request.

The pull request always comes from the event that started the job. That is the check's own job, or a later one that runs
`perfboard comment` because the first had no permission to write.
"""

import functools
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from perfboard.analysis.compare.model import CheckResult
from perfboard.report.github.api import Api, GitHubError, token_of, with_github_retries
from perfboard.report.markdown import to_markdown
from perfboard.results.json import digest

KEY_VARIABLE = "PERFBOARD_COMMENT_KEY"
MAX_COMMENT = 65_536  # characters; counting bytes keeps within it however GitHub counts them

_SHORTEST_TOKEN = 20  # a shorter one is a placeholder, which may well be part of a name


@dataclass(frozen=True)
class PullRequest:
    """Identifies a pull request, and the commit of it that was checked."""

    number: int
    head: str | None  # the commit that was pushed, not the merge commit that the job checked out


class JobEvent:
    """Reads the event that started this job from the file that GitHub Actions provides."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        if not (path := environ.get("GITHUB_EVENT_PATH")):
            raise GitHubError("GITHUB_EVENT_PATH is not set, so this is not a job of GitHub Actions")
        try:
            self._payload = json.loads(Path(path).read_bytes())
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", "it is not JSON")
            raise GitHubError(f"the event in {path} cannot be read: {reason}") from None

    @property
    def repository(self) -> str:
        """Returns the repository's path in the API."""
        if not re.fullmatch(r"[\w.-]+/[\w.-]+", name := self._environ.get("GITHUB_REPOSITORY", ""), re.ASCII):
            raise GitHubError("GITHUB_REPOSITORY is not of the form OWNER/NAME")
        return f"/repos/{name}"

    @property
    def pull_request(self) -> PullRequest | None:
        number = _lookup(self._payload, "pull_request.number")
        return PullRequest(number, _lookup(self._payload, "pull_request.head.sha")) if isinstance(number, int) else None

    @property
    def follows_a_run(self) -> bool:
        """Returns whether the job was started by the end of another workflow's run."""
        return _lookup(self._payload, "workflow_run.head_sha") is not None

    @property
    def run_url(self) -> str:
        """Returns the address of the run that did the check, or "" if that is not known."""
        run = _lookup(self._payload, "workflow_run.id") or self._environ.get("GITHUB_RUN_ID")
        server = self._environ.get("GITHUB_SERVER_URL")
        return f"{server}/{self._environ.get('GITHUB_REPOSITORY')}/actions/runs/{run}" if server and run else ""

    def pull_requests_of_run(self, api: Api) -> list[PullRequest]:
        """Returns the open pull requests whose head is still the commit that the finished run checked.

        They are searched by branch. For a fork, the event lists none, and neither does the API's list of a commit's
        pull requests.
        """
        sha, branch, fork = (
            _lookup(self._payload, f"workflow_run.{name}")
            for name in ("head_sha", "head_branch", "head_repository.full_name")
        )
        if not fork:  # it has been deleted
            return []
        query = {"state": "open"} | ({"head": f"{fork.partition('/')[0]}:{branch}"} if branch else {})
        return [
            PullRequest(found["number"], sha)
            for found in api.pages(f"{self.repository}/pulls?{urlencode(query)}")
            if (_lookup(found, "head.sha"), _lookup(found, "head.repo.full_name")) == (sha, fork)
        ]


def _lookup(document: Any, path: str) -> Any:
    """Returns the value at a dotted path in JSON, or None if a part is missing or null, as for a deleted fork."""
    for name in path.split("."):
        document = document.get(name) if isinstance(document, dict) else None
    return document


def comment_on_event(check: CheckResult, environ: Mapping[str, str], key: str) -> list[str]:
    """Comments on the pull request that started this job, if one did, and returns the lines to print for the user.

    Each combination of project and `key` has its own comment, so that several checks of one pull request can coexist.
    """
    event = JobEvent(environ)
    if not (pull := event.pull_request):
        return []
    return [_post(Api(environ), event, pull, _body(check, event, key, environ))]


def comment_saved(check: CheckResult, environ: Mapping[str, str], key: str) -> list[str]:
    """Posts a saved check from a later job, and returns the lines to print for the user.

    The pull request is taken from the job's event and never from the report, which a fork's code may have written.
    """
    event = JobEvent(environ)
    if event.pull_request:
        return comment_on_event(check, environ, key)
    if not event.follows_a_run:
        raise GitHubError("there is no pull request to comment on: run this on a workflow_run or pull_request event")
    api, body = Api(environ), _body(check, event, key, environ)
    pulls = with_github_retries(lambda: event.pull_requests_of_run(api))
    if not pulls:
        return ["No comment: no open pull request has the run's commit as its head any more."]
    return [_post(api, event, pull, body) for pull in pulls]


def without_token(text: str, environ: Mapping[str, str]) -> str:
    """Masks the job's token, which a failing benchmark may quote.

    GitHub masks it in logs, but not in files or comments.
    """
    token = token_of(environ)
    return text.replace(token, "***") if len(token) >= _SHORTEST_TOKEN else text


def _body(check: CheckResult, event: JobEvent, key: str, environ: Mapping[str, str]) -> str:
    """Returns the comment's text.

    Its first line is a hidden marker of the project and the key, by which a later job finds the comment.
    """
    marker = f"<!-- perfboard-check {digest([check.comparison.project, key])[:16]} -->\n"
    remarks = ["The pull request's own job wrote these results."] if event.follows_a_run else []
    if event.run_url:
        remarks.append(f"[The run]({event.run_url}) has the job summary.")
    footer = f"\n<sub>{' '.join(remarks)}</sub>\n" if remarks else ""
    page = to_markdown(check, MAX_COMMENT - len((marker + footer).encode()), key)
    return marker + without_token(page, environ) + footer


def _post(api: Api, event: JobEvent, pull: PullRequest, body: str) -> str:
    try:
        return with_github_retries(lambda: _write(api, event.repository, pull, body))
    except GitHubError as error:
        if error.http_status != 403 or error.is_temporary:
            raise
        raise GitHubError(
            f"{error}. The token is read-only, as it is for a fork: `perfboard comment` in a second workflow can "
            "post the saved report. Otherwise give the job the permission `pull-requests: write`"
        ) from None


def _write(api: Api, repository: str, pull: PullRequest, body: str) -> str:
    """Edits the earlier comment or adds one, unless the pull request has had a newer push. It is safe to repeat."""
    comments = f"{repository}/issues/{pull.number}/comments"
    ours = _find_own_comment(api, comments, marker=body.partition("\n")[0])
    # Asked last, so that a push has the least time to come between this and the write.
    head = _lookup(_get_if_allowed(api, f"{repository}/pulls/{pull.number}"), "head.sha")
    if head and pull.head and head != pull.head:
        return f"No comment: pull request {pull.number} has a newer commit than this job checked."
    if ours and ours["body"].strip() == body.strip():
        return f"The comment on pull request {pull.number} is up to date."
    if ours:
        try:
            api.call("PATCH", f"{repository}/issues/comments/{ours['id']}", {"body": body})
            return f"Updated the comment on pull request {pull.number}."
        except GitHubError as error:
            if error.http_status != 404:  # deleted since it was listed
                raise
    api.call("POST", comments, {"body": body})
    return f"Commented on pull request {pull.number}."


def _find_own_comment(api: Api, comments: str, marker: str) -> Any:
    """Returns the comment that has the marker and was written with this token's identity, or None.

    Anyone can paste the marker, and a token that may write can edit anyone's comment, so the author counts too.
    """
    # Only a person's token has a user. A job's or an app's is refused, and writes as a bot.
    own_login = functools.cache(lambda: _lookup(_get_if_allowed(api, "/user"), "login"))
    for comment in api.pages(comments):
        if str(_lookup(comment, "body")).startswith(marker):
            author = str(_lookup(comment, "user.login"))
            is_ours = author == own_login() if own_login() else author.endswith("[bot]")
            if is_ours:
                return comment
    return None


def _get_if_allowed(api: Api, path: str) -> Any:
    """Returns the answer to a GET, or None if GitHub refuses it with an error that a retry would not cure."""
    try:
        return api.call("GET", path)
    except GitHubError as error:
        if error.is_temporary:
            raise
        return None
