"""Works out where CI can install perfboard from.

perfboard is in no package index, so installing it by its bare name would fetch a stranger's package.
"""

import importlib.metadata
import json
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from perfboard.cli.init.project import ProjectFolder
from perfboard.errors import PerfboardError
from perfboard.runner.git.commands import try_git

_FORMS = "git+URL@COMMIT, the URL of a wheel, or a path in this repository"
_ARCHIVES = ".whl", ".tar.gz", ".zip"
_CREDENTIALS = re.compile(r"(?<=^http://)[^/]*@|(?<=^https://)[^/]*@|(?<=://)[^/@]*:[^/]*@")
_ON_A_HOST = re.compile(r"(https?|ssh|git)://(?!([^/]*@)?(localhost|127\.[\d.]+|\[::1\])[:/])")


def parse_source(text: str, project: ProjectFolder) -> str:
    """Checks `--source`, and returns it as pip would take it in the project's root."""
    url = _as_url(text.removeprefix("git+"))
    if "://" not in url:
        path = Path(os.path.abspath(os.path.expanduser(text)))
        if text and (inside := _repository_path(path, project)):
            return inside
        if text and path.exists():
            raise PerfboardError(f"CI will not have {text}, which git does not keep here; give --source {_FORMS}")
        raise PerfboardError(f"--source takes {_FORMS}, not {text!r}; perfboard is in no package index")
    if _CREDENTIALS.search(url):  # checked first, so that no later error prints the secret
        raise PerfboardError("--source has a password or token in it, which would be committed; leave that out")
    if not re.fullmatch(r"(https?|ssh|git|file)://\S+", url):
        raise PerfboardError(f"--source takes {_FORMS}, not {text!r}")
    is_plain = re.split("[?#]", url)[0].endswith(_ARCHIVES) or text.startswith("file:")
    return url if is_plain else f"git+{url}"


def installed_source(project: ProjectFolder) -> str | None:
    """Returns where this copy of perfboard was installed from, or None if another machine cannot get it there."""
    origin = _direct_url()
    url, inner = str(origin.get("url", "")), origin.get("subdirectory", "")
    commit = origin.get("vcs_info", {}).get("commit_id")
    if url.startswith("file:"):
        path = Path(url2pathname(urlsplit(url).path), inner)
        return _repository_path(path, project) or _clone_source(path, commit or "HEAD")
    if not _ON_A_HOST.match(url) or "?" in url:  # a query may hold a secret
        return None
    return _pinned_url(url, commit, inner) if commit else _CREDENTIALS.sub("", url)


def _direct_url() -> dict[str, Any]:
    """Returns pip's record of where perfboard came from (PEP 610), or an empty dict.

    A source folder on the path may have metadata of its own that lacks this, so every distribution is tried.
    """
    for distribution in importlib.metadata.distributions(name="perfboard"):
        if text := distribution.read_text("direct_url.json"):
            return dict(json.loads(text))
    return {}


def _repository_path(path: Path, project: ProjectFolder) -> str | None:
    """Returns a path relative to the project's root if CI's checkout will have it, else None."""
    path = path.resolve()
    if not path.exists() or not path.is_relative_to(project.top):
        return None
    if try_git(project.top, "check-ignore", "--", str(path)) is not None:
        return None
    if (path / ".git").exists() and not try_git(project.top, "ls-files", "--", str(path)):  # a clone, but no submodule
        return None
    return f"./{Path(os.path.relpath(path, project.root)).as_posix()}"


def _clone_source(folder: Path, revision: str) -> str | None:
    """Returns the URL of a perfboard clone's origin, pinned to the commit, or None unless that was pushed there."""
    if not try_git(folder, "ls-files", "--", "perfboard/__init__.py"):
        return None
    url = _as_url(try_git(folder, "remote", "get-url", "origin") or "")
    commit = try_git(folder, "rev-parse", "--verify", "--end-of-options", revision)
    is_pushed = commit and try_git(folder, "for-each-ref", f"--contains={commit}", "refs/remotes/origin")
    if not (commit and is_pushed and _ON_A_HOST.match(url)):
        return None
    return _pinned_url(url, commit, (try_git(folder, "rev-parse", "--show-prefix") or "").rstrip("/"))


def _as_url(remote: str) -> str:
    """Turns git's short form, user@host:path, into a URL, since pip does not take it."""
    return re.sub(r"^([\w.-]+@[\w.-]+):/?", r"ssh://\1/", remote)


def _pinned_url(url: str, commit: str, subdirectory: str) -> str:
    source = f"git+{_CREDENTIALS.sub('', url)}@{commit}"
    return f"{source}#subdirectory={subdirectory}" if subdirectory else source
