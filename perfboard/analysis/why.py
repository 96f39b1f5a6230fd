"""Why a series changed: the artifacts that differ on the two sides of the change."""

import difflib
from dataclasses import dataclass

from perfboard.analysis.history import Change
from perfboard.store import Store

MAX_LINES = 5000  # difflib is quadratic at worst


@dataclass(frozen=True)
class ArtifactDiff:
    name: str
    lines: list[str]  # a unified diff, without its header


def artifact_diffs(store: Store, change: Change) -> list[ArtifactDiff] | None:
    """In the order in which the artifacts were made. None if neither side has any."""
    before, after = (store.artifacts(point.result) for point in (change.last_before, change.first_after))
    if not before and not after:
        return None
    diffs = []
    for name in after | before:
        if before.get(name) != after.get(name):
            old, new = (texts.get(name, "").splitlines() for texts in (before, after))
            lines = list(difflib.unified_diff(old[:MAX_LINES], new[:MAX_LINES], lineterm=""))[2:]
            if max(len(old), len(new)) > MAX_LINES:
                lines.append(f"@@ only the first {MAX_LINES} lines were compared @@")
            diffs.append(ArtifactDiff(name, lines))
    return diffs
