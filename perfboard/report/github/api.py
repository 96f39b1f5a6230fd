"""GitHub's REST API: requests, pages and rate limits. The token goes to the job's own API address and nowhere else."""

import http.client
import json
import re
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from email.message import Message
from typing import Any, TypeVar
from urllib.parse import urljoin, urlsplit

from perfboard.errors import PerfboardError
from perfboard.report.escaping import one_line

TIMEOUT = 20  # seconds without an answer
MAX_WAIT = 180  # seconds of waiting in all: a comment is not worth a runner's hour
MAX_TRIES = 4
MAX_PAGES = 100
MAX_ANSWER = 32 << 20  # a page of the longest comments

_SECONDARY_WAIT = 60  # what GitHub asks for when it names no time
_Result = TypeVar("_Result")


class GitHubError(PerfboardError):
    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


class TryLater(GitHubError):
    """After `wait` seconds; with `doubles`, twice as long at each try."""

    def __init__(self, message: str, wait: float, doubles: bool) -> None:
        super().__init__(message)
        self.wait, self.doubles = wait, doubles


def token_of(environ: Mapping[str, str]) -> str:
    return (environ.get("GITHUB_TOKEN") or environ.get("GH_TOKEN", "")).strip()


def patiently(action: Callable[[], _Result]) -> _Result:
    """Starts the whole action again, since a write whose answer was lost may have happened, and a wait ages facts."""
    waited, tries = 0.0, 0
    while True:
        try:
            return action()
        except TryLater as error:
            wait = error.wait * (2**tries if error.doubles else 1)
            waited, tries = waited + wait, tries + 1
            if tries == MAX_TRIES:
                raise GitHubError(f"{error}, in {tries} tries") from None
            if waited > MAX_WAIT:
                raise GitHubError(f"{error}, and another {wait:.0f} s is too long to wait") from None
            time.sleep(wait)


class Api:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._token, self._root = token_of(environ), environ.get("GITHUB_API_URL", "").rstrip("/")
        if not self._token:
            raise GitHubError("there is no token; give the step `GITHUB_TOKEN: ${{ github.token }}` under `env`")
        if not re.fullmatch(r"[!-~]+", self._token):
            raise GitHubError("GITHUB_TOKEN holds characters that no token has")
        if not re.fullmatch(r"https?://[^/@\s]+(/\S*)?", self._root):
            raise GitHubError("GITHUB_API_URL is not the address of an API; GitHub Actions sets it")
        self._opener = urllib.request.build_opener(_NoRedirects)

    def call(self, method: str, path: str, content: object = None) -> Any:
        return self._request(method, self._root + path, content)[0]

    def pages(self, path: str) -> Iterator[Any]:
        """The items of a list, from page to page as the Link header leads."""
        url = f"{self._root}{path}{'&' if '?' in path else '?'}per_page=100"
        for _ in range(MAX_PAGES):
            items, headers = self._request("GET", url)
            if not isinstance(items, list):
                raise GitHubError("GitHub answered with something other than a list")
            yield from items
            if not (following := re.search(r'<([^>]*)>\s*;\s*rel="next"', headers.get("Link", ""))):
                return
            url = urljoin(url, following[1])
            if urlsplit(url)[:2] != urlsplit(self._root)[:2]:
                raise GitHubError("the next page is on another host, which does not get the token")
        raise GitHubError(f"the list has more than {MAX_PAGES} pages")

    def _request(self, method: str, url: str, content: object = None) -> tuple[Any, Message]:
        headers = {
            "Accept": "application/vnd.github+json",
            "Authorization": f"Bearer {self._token}",
            "Content-Type": "application/json",
            "User-Agent": "perfboard",
        }
        data = None if content is None else json.dumps(content, ensure_ascii=False).encode()
        try:
            try:
                answer = self._opener.open(urllib.request.Request(url, data, headers, method=method), timeout=TIMEOUT)
            except urllib.error.HTTPError as refusal:
                answer = refusal
            with answer:
                body = answer.read(MAX_ANSWER)
        except (OSError, http.client.HTTPException) as error:
            reason = self._quoted(getattr(error, "reason", error))
            raise TryLater(f"GitHub could not be reached ({reason})", 1, doubles=True) from None
        try:
            document = json.loads(body)
        except ValueError:
            document = None
        if answer.status >= 300:
            message = self._quoted(document.get("message", "")) if isinstance(document, dict) else ""
            raise _failure(answer.status, message, answer.headers)
        return document, answer.headers

    def _quoted(self, message: object) -> str:
        return one_line(str(message).replace(self._token, "***"), 200)


def _failure(code: int, message: str, headers: Message) -> GitHubError:
    """A 403 is a rate limit or a lack of permission; only the headers and the message tell which."""
    if code in (403, 429):
        limited = "GitHub's rate limit was reached"
        if (seconds := headers.get("Retry-After", "")).isdecimal():
            return TryLater(limited, float(seconds), doubles=False)
        reset = headers.get("X-RateLimit-Reset", "")
        if headers.get("X-RateLimit-Remaining") == "0" and reset.isdecimal():
            return TryLater(limited, max(float(reset) - time.time(), 0) + 1, doubles=False)
        if code == 429 or "rate limit" in message.lower():
            return TryLater(limited, _SECONDARY_WAIT, doubles=True)
    answered = f"GitHub answered {code} ({message})" if message else f"GitHub answered {code}"
    return TryLater(answered, 1, doubles=True) if code >= 500 else GitHubError(answered, code)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would take the token along to any host. A job knows its repository's current name, so needs none."""

    def redirect_request(self, *arguments: Any, **keywords: Any) -> None:
        return None
