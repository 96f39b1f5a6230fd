"""The address of every view. Nothing else builds one, so a name with `& + % / [ ] ::` in it always comes back whole."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from urllib.parse import parse_qsl, urlencode

Query = Mapping[str, str]  # the parameters of an address
Address = Callable[..., str]  # of the page that is shown, with the given parameters changed

HASH_LENGTH = 12  # characters of a commit's hash in a chart's point or a picker's value

_ROOT = ContextVar("root", default="")


@contextlib.contextmanager
def served_under(root: str) -> Iterator[None]:
    """Addresses start with this path meanwhile."""
    before = _ROOT.set(root)
    try:
        yield
    finally:
        _ROOT.reset(before)


def page_of(path: str) -> str:
    """The page's own path, from the one that the browser shows."""
    return path.removeprefix(_ROOT.get()).rstrip("/") or "/"


def address(path: str, /, **query: object) -> str:
    """A parameter that is None or empty is left out."""
    given = urlencode({name: value for name, value in query.items() if value is not None and value != ""})
    return _ROOT.get() + (f"{path}?{given}" if given else path)


def parameters(search: str | None) -> dict[str, str]:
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
    """Of the parameters in `query`, its addresses keep those in `kept`, or all of them."""
    current = dict(query) if kept is None else {name: query[name] for name in kept if name in query}
    return lambda **changed: address(path, **current | changed)
