"""Turns Triton source text into its kernel object."""

import hashlib
import linecache
import types
from typing import Any


def load_module(text: str) -> Any:
    """Triton reads a function's source back through `inspect`, so the text is first put where that will look."""
    name = f"perfboard_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    filename = f"<{name}>.py"
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    module = types.ModuleType(name)
    exec(compile(text, filename, "exec"), vars(module))
    return module
