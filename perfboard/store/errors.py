"""Defines the errors that the store raises."""

from perfboard.errors import PerfboardError


class StoreError(PerfboardError):
    """Says that the store is wrongly named, or cannot do what was asked."""

    def with_run_file_hint(self, path: object) -> "StoreError":
        """Returns an error that also says which file holds the run that could not be stored."""
        return StoreError(f"{self}. The run is safe in {path}; `perfboard import` takes it")


class StoreUnavailableError(StoreError):
    """Says that the store is rightly named, but is down, full, read-only, damaged or too new."""


class StoreDamagedError(StoreUnavailableError):
    """Says that the database itself has found damage. `problem` is the message without the advice."""

    def __init__(self, problem: str, advice: str) -> None:
        super().__init__(f"{problem}; {advice}")
        self.problem = problem


class IdTakenError(StoreError):
    """Says that a run cannot be added, because the store has a different run with its id."""

    def __init__(self, uid: str) -> None:
        super().__init__(f"a different run with the id {uid} is already stored")
