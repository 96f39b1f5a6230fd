"""What the compiler chose and why, kept for `explain` and the dashboard."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Decision:
    """In `stage`, the compiler settled on `outcome` for `subject`, an op or a value."""

    stage: str
    subject: str
    outcome: str
    reason: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.outcome} ({self.reason})"
