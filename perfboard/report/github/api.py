"""Calls GitHub's REST API, with its paging and rate limits. The token goes to the job's own API address only."""

import json
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar
from urllib.parse import urljoin, urlsplit

from perfboard.client.http import TOO_MANY_REQUESTS, HttpError, HttpResponse, RetryPolicy, send, with_retries
from perfboard.report.escaping import one_line

T = TypeVar("T")

TIMEOUT = 20  # seconds without an answer
MAX_PAGES = 100
MAX_ANSWER = 32 << 20  # a page of the longest comments

_RETRY_POLICY = RetryPolicy(retries=3, max_wait=180, max_total_wait=180)  # a comment is not worth a runner's hour
_SECONDARY_LIMIT_WAIT = 60  # the seconds that GitHub asks for when its answer names no time


class GitHubError(HttpError):
    """Says that GitHub cannot be used from this job, or that a call to it failed."""


def token_of(environ: Mapping[str, str]) -> str:
    """Returns the job's GitHub token, or an empty string if it has none."""
    return (environ.get("GITHUB_TOKEN") or environ.get("GH_TOKEN", "")).strip()


def with_github_retries(action: Callable[[], T]) -> T:
    """Runs an action that calls GitHub, and starts all of it again after a rate limit or an outage.

    No single request is repeated by itself. A write whose answer was lost may have happened, and what was read
    before a pause may be out of date. So the action must look at the current state before it writes.
    """
    return with_retries(action, _RETRY_POLICY)


class Api:
    """Calls the API that the environment of a GitHub Actions job names. Each method raises GitHubError."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._token, self._root = token_of(environ), environ.get("GITHUB_API_URL", "").rstrip("/")
        if not self._token:
            raise GitHubError("there is no token; give the step `GITHUB_TOKEN: ${{ github.token }}` under `env`")
        if not re.fullmatch(r"[!-~]+", self._token):
            raise GitHubError("GITHUB_TOKEN holds characters that no token has")
        if not re.fullmatch(r"https?://[^/@\s]+(/\S*)?", self._root):
            raise GitHubError("GITHUB_API_URL is not the address of an API; GitHub Actions sets it")

    def call(self, method: str, path: str, content: object = None) -> Any:
        """Sends one request with `content` as its JSON body, and returns the parsed answer."""
        return self._request(method, self._root + path, content).json()

    def pages(self, path: str) -> Iterator[Any]:
        """Yields the items of a list, following the Link header from page to page."""
        url = f"{self._root}{path}{'&' if '?' in path else '?'}per_page=100"
        for _ in range(MAX_PAGES):
            response = self._request("GET", url)
            items = response.json()
            if not isinstance(items, list):
                raise GitHubError("GitHub answered with something other than a list")
            yield from items
            next_page = re.search(r'<([^>]*)>\s*;\s*rel="next"', response.headers.get("Link", ""))
            if not next_page:
                return
            url = urljoin(url, next_page[1])
            if urlsplit(url)[:2] != urlsplit(self._root)[:2]:
                raise GitHubError("the next page is on another host, which does not get the token")
        raise GitHubError(f"the list has more than {MAX_PAGES} pages")

    def _request(self, method: str, url: str, content: object = None) -> HttpResponse:
        headers = {
            "Accept": "application/vnd.github+json",
            "Authorization": f"Bearer {self._token}",
            "Content-Type": "application/json",
        }
        body = None if content is None else json.dumps(content, ensure_ascii=False).encode()
        try:
            response = send(method, url, headers=headers, body=body, timeout=TIMEOUT, max_bytes=MAX_ANSWER)
        except HttpError as error:
            raise GitHubError(f"GitHub could not be reached ({error})", 0, error.is_temporary) from None
        if response.status >= 300:  # a job knows its repository's current name, so it needs no redirect
            document = response.json()
            message = str(document.get("message", "")) if isinstance(document, dict) else ""
            raise _error(response, one_line(message.replace(self._token, "***"), 200))
        return response


def _error(response: HttpResponse, message: str) -> GitHubError:
    """Explains a failure. A 403 is a rate limit or a lack of permission; only the headers and the message say which."""
    status, headers = response.status, response.headers
    if status in (403, TOO_MANY_REQUESTS):
        limited = "GitHub's rate limit was reached"
        if headers.get("Retry-After", "").isdecimal():
            return GitHubError(limited, status, is_temporary=True, retry_after=response.retry_after)
        reset = headers.get("X-RateLimit-Reset", "")
        if headers.get("X-RateLimit-Remaining") == "0" and reset.isdecimal():
            return GitHubError(limited, status, is_temporary=True, retry_after=max(float(reset) - time.time(), 0) + 1)
        if status == TOO_MANY_REQUESTS or "rate limit" in message.lower():
            return GitHubError(limited, status, is_temporary=True, retry_after=_SECONDARY_LIMIT_WAIT, doubles=True)
    answered = f"GitHub answered {status} ({message})" if message else f"GitHub answered {status}"
    return GitHubError(answered, status, response.is_temporary_failure, response.retry_after)
