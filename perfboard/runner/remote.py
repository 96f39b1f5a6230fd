"""What a task asks of other machines, when it is not measured on this one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from perfboard.analysis.compare.model import MetricRow
    from perfboard.results import Machine
    from perfboard.results.run import Run
    from perfboard.runner.gathering import Controls
    from perfboard.runner.task import Task


class Remote(Protocol):
    def setting(self, task: Task) -> tuple[Machine, dict[str, str]]:
        """The hardware and the packages that it measures with."""

    def on(self, task: Task, machine: str) -> Remote | None:
        """One worker of the hardware that a series names, or of the usual one if it names none; None if none has it."""

    def measure_at(
        self, task: Task, sha: str, own_benchmarks: bool, arguments: Sequence[str], controls: Controls
    ) -> Run:
        """As `Task.measure_at`."""

    def pair(self, task: Task, base: str, head: str, own: bool, tests: Sequence[tuple[str, str]]) -> list[MetricRow]:
        """As `Task.pair`."""


def is_named(machine: Machine, described: str) -> bool:
    """Whether it is the one that a series describes, or among those that a finding does."""
    return f"({machine.key[:6]})" in described
