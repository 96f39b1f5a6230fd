"""The switches that a user can give the compiler."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

from perfboard.compiler.errors import CompileError


@dataclass(frozen=True)
class Options:
    """`fuse=False` gives every computing op its own dispatch; `simplify=False` keeps the graph as it was written."""

    fuse: bool = True
    simplify: bool = True

    @classmethod
    def of(cls, given: "Options | Mapping[str, bool] | None") -> "Options":
        if isinstance(given, Options):
            return given
        if not isinstance(given, Mapping | None):
            raise CompileError(f"options must be an Options or a dict, not {type(given).__name__}")
        known = [field.name for field in fields(cls)]
        for name, value in (given or {}).items():
            if name not in known:
                raise CompileError(f"unknown option {name!r}; the options are {', '.join(known)}")
            if not isinstance(value, bool):
                raise CompileError(f"option {name} must be True or False, not {value!r}")
        return cls(**(given or {}))
