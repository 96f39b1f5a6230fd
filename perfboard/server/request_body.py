"""Reads a request's JSON, and refuses what is too large or too deep before it is parsed."""

import gzip
import io
import json
import zlib
from typing import Any

from flask import request

from perfboard.results.memory_budget import JsonCounts, MemoryBudget, TooLargeError
from perfboard.server.errors import RequestError

MAX_BODY = 1 << 20  # the most bytes in any request except an upload
MAX_DEPTH = 64

_CHUNK = 1 << 20


def require_size(limit: int) -> None:
    """Refuses a body of more than `limit` bytes. waitress has read a chunked body by now, and knows its length too."""
    if (request.content_length or 0) > limit:
        raise RequestError(413, "too-large", f"the body is larger than {limit >> 20} MiB")


def read_json(limit: int = MAX_BODY) -> Any:
    """Parses the request's body, which may hold at most `limit` bytes after unzipping.

    Gzip is recognised by the body's first bytes, whatever the headers say, so that a file can be sent as it is.
    """
    if (coding := request.headers.get("Content-Encoding", "gzip").lower()) not in ("gzip", "x-gzip", "identity"):
        raise RequestError(415, "encoding", f"the body must be plain or gzipped, not {coding}")
    require_size(limit)
    data = request.get_data()
    budget = MemoryBudget(len(data))
    try:
        if data[:2] == b"\x1f\x8b":
            data = _gunzip(data, limit)
        budget.require_text(data)
        if (encoding := json.detect_encoding(data)) != "utf-8":
            data = data.decode(encoding).encode()
        if (counts := JsonCounts.exactly(data)).depth > MAX_DEPTH:
            raise RequestError(400, "too-deep", f"the body is nested more than {MAX_DEPTH} deep")
        budget.require_counts(counts)
        return json.loads(data)
    except TooLargeError as error:
        raise RequestError(413, "too-large", f"the body is too large: {error}") from None
    except json.JSONDecodeError as error:
        raise RequestError(
            400, "bad-request", f"the body is not valid JSON: line {error.lineno}: {error.msg}"
        ) from None
    except (OSError, EOFError, zlib.error):
        raise RequestError(400, "bad-request", "the body's gzip is cut short or damaged") from None
    except ValueError:
        raise RequestError(400, "bad-request", "the body is not JSON text") from None


def _gunzip(data: bytes, limit: int) -> bytes:
    """Unzips a body. It measures the result first, so that a body that is refused never takes the memory."""
    with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
        while file.read(_CHUNK):
            if file.tell() > limit:
                raise RequestError(413, "too-large", f"the body holds more than {limit >> 20} MiB when unzipped")
        file.seek(0)
        return file.read()
