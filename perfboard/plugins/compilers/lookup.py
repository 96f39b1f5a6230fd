"""Finds a compiler by its name."""

from perfboard.errors import PerfboardError
from perfboard.plugins.compilers.interface import OWN, Compiler, UnavailableError
from perfboard.plugins.registry import registry


def find_compiler(name: str) -> Compiler:
    """Raises UnavailableError, with the command that mends it, if its packages are not installed."""
    if missing := _missing(name):
        raise UnavailableError(f"the compiler {name} {missing}")
    compiler: Compiler = registry().named("compilers", name).value
    return compiler


def variant_for(compiler: str, variant: str) -> str:
    """Another compiler's runs are a variant: their failures and absences say nothing of the usual runs.

    Raises PerfboardError if there is no such compiler. Nothing is imported.
    """
    if compiler:
        _missing(compiler)
    return variant or compiler * (compiler != OWN)


def _missing(name: str) -> str:
    entries = {entry.name: entry for entry in registry().entries("compilers")}
    if name not in entries:
        raise PerfboardError(f"there is no compiler {name}; there are {', '.join(entries)}")
    return entries[name].missing
