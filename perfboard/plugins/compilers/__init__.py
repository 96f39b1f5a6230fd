"""What a compiler is given and gives back."""

from perfboard.plugins.compilers.interface import Build, Compiler, Job, SubjectError, UnavailableError

__all__ = ["Build", "Compiler", "Job", "SubjectError", "UnavailableError"]
