"""Finds the address at which GitHub, GitLab or a similar site shows a project's commits."""

import re
from urllib.parse import urlsplit

from perfboard.config import Config
from perfboard.runner.git.commands import try_git


def commit_url(config: Config) -> str | None:
    """Returns the `commit_url` setting, or else the address that the remote `origin` implies.

    It is an http(s) address with `{sha}` in it, and without credentials.
    """
    if config.commit_url:
        return re.sub(r"(?<=://)[^/?#]*@", "", config.commit_url, count=1)
    return commit_url_of_remote(try_git(config.root, "remote", "get-url", "origin") or "")


def commit_url_of_remote(remote: str) -> str | None:
    """Returns the address of a remote's commits, or None if the remote names no web site.

    For example, `git@github.com:org/repo.git` gives `https://github.com/org/repo/commit/{sha}`.
    """
    if short := re.fullmatch(r"([^/:]+):(?!//)/?(.+)", remote):  # user@host:path
        remote = f"ssh://{short[1]}/{short[2]}"
    try:
        parts = urlsplit(remote)
        host, port = parts.hostname or "", parts.port
    except ValueError:
        return None
    path = parts.path.strip("/").removesuffix(".git")
    if not re.fullmatch(r"[\w.-]+", host) or not re.fullmatch(r"[\w.~%/+-]+", path):
        return None
    if parts.scheme in ("http", "https"):
        site = f"{parts.scheme}://{host}:{port}" if port else f"{parts.scheme}://{host}"
    elif parts.scheme in ("ssh", "git", "git+ssh") and re.search(r"\.([a-z]+|[0-9]+)$", host):  # else an SSH alias
        site = f"https://{re.sub(r'^(alt)?ssh[.]', '', host)}"
    else:
        return None
    return f"{site}/{path}/{'commits' if host.endswith('bitbucket.org') else 'commit'}/{{sha}}"
