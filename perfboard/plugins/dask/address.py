"""Reads what follows dask://."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qsl

from perfboard.errors import PerfboardError

WAIT = 30.0
USUAL_PORT = 8786
_FORM = re.compile(r"(?:(?:tcp|tls)://)?(?:[\w.-]{1,253}|\[[0-9a-fA-F:.]+\])(?::(\d{1,5}))?", re.ASCII)
_OPTIONS = {"wait": r"\d{1,6}(\.\d+)?", "machine": r"[0-9a-f]{6}"}


@dataclass(frozen=True)
class Address:
    scheduler: str
    wait: float = WAIT  # seconds without a worker that can do a job
    machine: str = ""  # the start of a key

    @classmethod
    def parse(cls, text: str) -> "Address":
        """What is refused is not repeated, since it may hold a password."""
        place, _, query = text.partition("?")
        form = _FORM.fullmatch(place.removesuffix("/"))
        if not form or not 0 < int(form[1] or 1) < 2**16:
            raise PerfboardError("dask:// takes a scheduler's HOST:PORT, as in dask://127.0.0.1:8786")
        options = dict(parse_qsl(query, keep_blank_values=True))
        if not all(name in _OPTIONS and re.fullmatch(_OPTIONS[name], value) for name, value in options.items()):
            raise PerfboardError("dask:// has the options wait=SECONDS and machine=KEY, as in ?wait=60&machine=3fa9c2")
        scheduler = form[0] if form[1] else f"{form[0]}:{USUAL_PORT}"
        return cls(scheduler, float(options.get("wait", WAIT)), options.get("machine", ""))
