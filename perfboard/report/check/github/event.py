"""The event that started a job, and the pull requests that it is about."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from perfboard.report.check.github.api import Api, GitHubError


@dataclass(frozen=True)
class PullRequest:
    number: int
    head: str | None  # the commit that was pushed, not the merge commit that the job checked out


class Event:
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
        """Its path in the API."""
        if not re.fullmatch(r"[\w.-]+/[\w.-]+", name := self._environ.get("GITHUB_REPOSITORY", ""), re.ASCII):
            raise GitHubError("GITHUB_REPOSITORY is not of the form OWNER/NAME")
        return f"/repos/{name}"

    @property
    def pull_request(self) -> PullRequest | None:
        number = field(self._payload, "pull_request.number")
        return PullRequest(number, field(self._payload, "pull_request.head.sha")) if isinstance(number, int) else None

    @property
    def follows_a_run(self) -> bool:
        return field(self._payload, "workflow_run.head_sha") is not None

    @property
    def run_url(self) -> str:
        """Of the run that did the check; empty if that is not known."""
        run = field(self._payload, "workflow_run.id") or self._environ.get("GITHUB_RUN_ID")
        server = self._environ.get("GITHUB_SERVER_URL")
        return f"{server}/{self._environ.get('GITHUB_REPOSITORY')}/actions/runs/{run}" if server and run else ""

    def pull_requests_of_run(self, api: Api) -> list[PullRequest]:
        """The open ones whose head is still what the finished run checked.

        For a fork, the event lists none, and neither does the API's list of a commit's pull requests.
        """
        sha, branch, fork = (
            field(self._payload, f"workflow_run.{name}")
            for name in ("head_sha", "head_branch", "head_repository.full_name")
        )
        if not fork:  # it has been deleted
            return []
        query = {"state": "open"} | ({"head": f"{fork.partition('/')[0]}:{branch}"} if branch else {})
        return [
            PullRequest(found["number"], sha)
            for found in api.pages(f"{self.repository}/pulls?{urlencode(query)}")
            if (field(found, "head.sha"), field(found, "head.repo.full_name")) == (sha, fork)
        ]


def field(document: Any, path: str) -> Any:
    """None where anything on the way is missing or null, as a deleted user or fork is."""
    for name in path.split("."):
        document = document.get(name) if isinstance(document, dict) else None
    return document
