"""Converts values to JSON's types, to canonical JSON text, and to a hash of that text."""

import dataclasses
import hashlib
import json
from datetime import datetime
from typing import Any

from perfboard.results.scope import Scope

_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=str)


def to_jsonable(value: Any) -> Any:
    """Returns `value` in the types that JSON has. Dataclasses become objects, and times become ISO 8601 text."""
    if isinstance(value, float):
        return value
    if dataclasses.is_dataclass(value):
        if isinstance(value, Scope):
            return to_jsonable(value.to_entries())
        return {field.name: to_jsonable(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {to_jsonable(key): to_jsonable(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [to_jsonable(item) for item in value]
    if isinstance(value, str):  # undecodable file names leave surrogates, which no reader would take
        return value.encode(errors="backslashreplace").decode()
    return value.isoformat() if isinstance(value, datetime) else value


def canonical_json(value: object) -> str:
    """Returns JSON text with sorted keys and no spaces, which does not depend on the order of any dict."""
    return _CANONICAL.encode(value)


def digest(value: object) -> str:
    """Returns the SHA-256 of a value's canonical JSON, in hexadecimal."""
    return hashlib.sha256(canonical_json(value).encode()).hexdigest()
