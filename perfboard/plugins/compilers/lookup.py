"""Finds a compiler among the plugins by its name."""

from perfboard.errors import PerfboardError
from perfboard.plugins.compilers.interface import OWN, Compiler, UnavailableError
from perfboard.plugins.registry import registry


def find_compiler(name: str) -> Compiler:
    """Returns a compiler. Raises UnavailableError, with the command to install them, if its packages are missing."""
    if missing := _what_is_missing(name):
        raise UnavailableError(f"the compiler {name} {missing}")
    compiler: Compiler = registry().named("compilers", name).value
    return compiler


def variant_for(compiler: str, variant: str) -> str:
    """Returns a run's *variant*, the label that keeps its history apart from other runs'.

    That is `variant` if it is given, or else the name of any compiler but perfboard's own. Another compiler's runs are
    kept apart because their failures and absences say nothing about the usual runs. Raises PerfboardError if there is
    no such compiler. The compiler is not imported.
    """
    if compiler:
        _what_is_missing(compiler)
    return variant or ("" if compiler == OWN else compiler)


def _what_is_missing(name: str) -> str:
    """Says which packages a compiler lacks, or returns an empty string. Raises PerfboardError for an unknown name."""
    entries = {entry.name: entry for entry in registry().entries("compilers")}
    if name not in entries:
        raise PerfboardError(f"there is no compiler {name}; there are {', '.join(entries)}")
    return entries[name].missing
