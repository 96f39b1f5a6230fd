"""Defines the place in the user's code that a part of a compiled program comes from.

A location is never part of what is compared or cached, so a line that only moves changes nothing. The compiler keeps
a file's path as Python has it, for its errors. A description holds the form from `source_lines.portable`.
"""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class SourceLocation:
    """Holds a line of the user's code, and the `nn.Module` that was running. Either may be unknown.

    >>> print(SourceLocation("net/model.py", 12, "encoder.layer.3"))
    net/model.py:12 in encoder.layer.3
    """

    file: str = ""
    line: int = 0  # from 1
    module: str = ""  # its path, as `named_modules` gives it
    code: str = ""  # the text of the line, by which it is recognised after it has moved
    in_project: bool = False  # whether `file` is a path from the top of the repository

    @property
    def file_and_line(self) -> str | None:
        return f"{self.file}:{self.line}" if self.file else None

    @property
    def module_name(self) -> str:
        """Returns the module path for a sentence. One such as `0.1`, of a `Sequential`, would not say what it is."""
        return f"module {self.module}" if re.match(r"[\d*]", self.module) else self.module

    def __str__(self) -> str:
        return " in ".join(filter(None, (self.file_and_line, self.module_name)))


def without_layer_numbers(text: str) -> str:
    """Returns a module path, or a name that ends in one, with a star for each part that counts layers."""
    return re.sub(r"(?<![^. ])\d+(?![^. ])", "*", text)


def at(location: SourceLocation | None) -> str:
    """Returns words to follow a name, such as ` at model.py:12 in fc1` or ` in fc1`, or nothing."""
    if location is None:
        return ""
    return f" at {location}" if location.file else f" in {location}"
