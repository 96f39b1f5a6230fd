"""Reads a store's path or URL, and names it without its secrets."""

import re
from urllib.parse import unquote

import sqlalchemy as sa

from perfboard.errors import PerfboardError

_SECRET = re.compile("pass(?!file)|pwd|secret|token", re.IGNORECASE)  # in the name of a URL's parameter
_NOT_A_PATH = re.compile(r"(^|/)postgres(ql)?(\+\w+)?:|(^|[/ ])(password|dbname) ?=")
_LOOSE_AT = re.compile(r"://[^:]*:[^@]*@.*@|password=.*@", re.DOTALL)  # would show a password's end as the host
_FORM = "postgresql://USER:PASSWORD@HOST/DATABASE"


class StoreError(PerfboardError):
    def with_run_file_hint(self, path: object) -> "StoreError":
        return StoreError(f"{self}. The run is safe in {path}; `perfboard import` takes it")


def parse_location(location: str) -> sa.URL:
    """No error repeats the location: it may hold a password."""
    if "://" not in location:
        if _NOT_A_PATH.search(location):
            raise StoreError(f"the store is neither a path nor a database URL; write {_FORM}")
        return sa.URL.create("sqlite", database=location)
    if _LOOSE_AT.search(location):
        raise StoreError("the store's URL has an @ in or after its password; write that as %40")
    try:
        url = sa.make_url(location)
        if url.drivername in ("postgres", "postgresql"):
            url = url.set(drivername="postgresql+psycopg")
        url.get_dialect()
    except (sa.exc.ArgumentError, ValueError):
        raise StoreError(f"the store is neither a path nor a database URL, such as {_FORM}") from None
    return url


def display_name(location: str) -> str:
    """As the user wrote it, with stars for each secret."""
    if "://" not in location:
        return location
    url = sa.make_url(location)
    query = "&".join(
        f"{key}={'***' if _SECRET.search(key) else value}"
        for key, values in url.normalized_query.items()
        for value in values
    )
    return unquote(url.set(query={}).render_as_string(hide_password=True)) + (f"?{query}" if query else "")
