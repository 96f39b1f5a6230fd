"""Builds every address of the dashboard, so that a name with `& + % / [ ] ::` in it always comes back whole.

`address` serves any page. The functions named after pages are short forms of it, for those that are often linked to.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from urllib.parse import parse_qsl, urlencode

Query = Mapping[str, str]  # the parameters of an address
Address = Callable[..., str]  # returns the address of the page that is shown, with the given parameters changed

HASH_LENGTH = 12  # characters of a commit's hash in a chart's point or a picker's value

_ROOT = ContextVar("root", default="")


@contextlib.contextmanager
def served_under(root: str) -> Iterator[None]:
    """Makes addresses start with the path `root`, within a block or a decorated function."""
    before = _ROOT.set(root)
    try:
        yield
    finally:
        _ROOT.reset(before)


def page_of(path: str) -> str:
    """Returns a page's own path, from the one that the browser shows."""
    return path.removeprefix(_ROOT.get()).rstrip("/") or "/"


def address(path: str, /, **query: object) -> str:
    """Returns the address of a page with these parameters, leaving out those that are None or empty."""
    given = urlencode({name: value for name, value in query.items() if value is not None and value != ""})
    return _ROOT.get() + (f"{path}?{given}" if given else path)


def parameters(search: str | None) -> dict[str, str]:
    """Parses the query string of an address."""
    return dict(parse_qsl((search or "").removeprefix("?")))


def overview(**view: object) -> str:
    return address("/", **view)


def alert(number: int, **view: object) -> str:
    return address("/alert", id=number, **view)


def runs(**view: object) -> str:
    return address("/runs", **view)


def run(uid: str, **view: object) -> str:
    return address("/run", id=uid, **view)


def compare(base: str = "", head: str = "", **view: object) -> str:
    return address("/compare", base=base, head=head, **view)


def history(series: int, **view: object) -> str:
    return address("/history", series=series, **view)


def explorer(**view: object) -> str:
    return address("/series", **view)


def why(base: str, head: str, series: int, **view: object) -> str:
    return address("/why", base=base, head=head, series=series, **view)


def address_builder(path: str, query: Query, kept: Iterable[str] | None = None) -> Address:
    """Returns a function that gives this page's address with some parameters changed.

    Of the parameters in `query`, those addresses keep the ones named in `kept`, or else all.
    """
    current = dict(query) if kept is None else {name: query[name] for name in kept if name in query}
    return lambda **changed: address(path, **current | changed)
