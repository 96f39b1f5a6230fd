"""Reads the source in a profile as a syntax tree, so that comments, docstrings and formatting are no edit."""

import ast
import warnings

from perfboard.results.profile import SourceText


def normal_form(source: SourceText) -> str:
    """Returns a text that is equal for two sources with the same syntax tree."""
    is_indented = source.text[:1] in (" ", "\t")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.dump(ast.parse(f"if 1:\n{source.text}" if is_indented else source.text))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return " ".join(source.text.split())
