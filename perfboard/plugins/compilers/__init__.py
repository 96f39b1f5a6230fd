"""Exports the interface of a compiler plugin. The built-in compilers are `own`, `inductor/`, `iree` and `xla`."""

from perfboard.plugins.compilers.interface import Build, Compiler, Job, SubjectError, UnavailableError

__all__ = ["Build", "Compiler", "Job", "SubjectError", "UnavailableError"]
