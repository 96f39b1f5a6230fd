"""Decides which environment variables hold secrets, and which of them perfboard keeps from the programs it starts."""

import functools
import os
import re
from urllib.parse import unquote

from perfboard.runner.secrets.credentials import PASSWORD_KEY, credentials, random_characters

# The names of perfboard's own secret variables: its tokens and its notifiers' addresses.
_OWN = re.compile(r"PERFBOARD_(\w+_URL(_\w*)?|(\w+_)?TOKEN)")
_GITHUBS = "GITHUB_TOKEN", "GH_TOKEN"  # for the comment on a pull request
_SECRET_NAME = re.compile(
    rf"TOKEN(?!I[SZ])|SECRET|{PASSWORD_KEY}|CREDENTIAL|WEBHOOK|_PWD?$"
    r"|(^|_)((API|ACCESS|PRIVATE)?KEYS?|PASS|PAT|JWT|AUTH|AUTHORIZATION|COOKIE)($|_)",
    re.IGNORECASE,
)
# These names hold no secret: they describe one (TOKEN_FILE), or use a word in another sense (SORT_KEY).
_INNOCENT_NAME = re.compile(
    r"_(FILE|PATH|DIR|SOCK|NAME|USER|USERNAME|HOST|REGION|TYPE|MODE|METHOD|BACKEND|PROVIDER|ENABLED|LIMIT|PIPELINE)$"
    r"|(^|_)(SORT|CACHE|PARTITION|FOREIGN|PUBLIC|COMMENT)_KEYS?$|(^|_)(MAX|MIN|NUM)_\w*TOKENS$",
    re.IGNORECASE,
)
_URL = re.compile(r"[a-z][\w+.-]*://(?:[^/]*@)?(?P<host>[^/?]*)/?(?P<rest>\S*)")
_DEFAULTS = {"postgres", "password", "changeme", "example", "secret", "admin", "root", "test"}  # stock passwords


def without_secrets() -> dict[str, str]:
    """Returns the environment without perfboard's tokens, the notifiers' addresses and a database's URL."""
    return {name: value for name, value in os.environ.items() if not is_withheld(name, value)}


def for_git() -> dict[str, str]:
    """Returns the GitHub tokens, which git's credential helper may need to fetch large files or submodules."""
    return {name: os.environ[name] for name in _GITHUBS if name in os.environ}


def is_withheld(name: str, value: str) -> bool:
    """Returns whether a variable is one of perfboard's own secrets, which its subprocesses do not get."""
    return bool(_OWN.fullmatch(name)) or name in _GITHUBS or (name == "PERFBOARD_DB" and "://" in value)


def is_secret_name(name: str) -> bool:
    return bool(_OWN.fullmatch(name) or (_SECRET_NAME.search(name) and not _INNOCENT_NAME.search(name)))


@functools.lru_cache(1024)
def secrets_in(name: str, value: str) -> frozenset[str]:
    """Returns the credentials in any variable, and the value of one that is named like a secret."""
    value = value.strip()
    found = {value[start:end] for start, end in credentials(value)}
    found |= set(map(unquote, found))
    if is_secret_name(name) and not _is_path(value):
        if url := _URL.fullmatch(value):
            # A webhook's address is its password. Its scheme and its domain also occur in innocent text.
            if _OWN.fullmatch(name) or "WEBHOOK" in name.upper() or random_characters(url["rest"]):
                found |= {label for label in url["host"].split(".") if random_characters(label) >= 12}
                found |= set() if url["rest"].isalpha() else {url["rest"]}
        else:
            found |= {value, *(line.strip() for line in value.splitlines() if not line.startswith("-----"))}
    return frozenset(secret for secret in found if secret and secret.lower() not in _DEFAULTS)


def _is_path(value: str) -> bool:
    """Returns whether a value is a file's path. A leading slash is not enough, since a key in base64 may have one."""
    return value.startswith(("/", "./", "~/")) and (os.path.exists(value) or not random_characters(value))
