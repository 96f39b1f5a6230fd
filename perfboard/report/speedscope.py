"""Writes profiles in the file format of speedscope, a viewer of flame graphs."""

import json
from collections.abc import Mapping
from typing import Any

from perfboard.results.profile import Cost, Profile, ProfiledFunction

SCHEMA = "https://www.speedscope.app/file-format-schema.json"


def to_speedscope(name: str, profiles: Mapping[str, Profile]) -> str:
    """Returns one file called `name` that holds all the profiles, each under its label, such as "base" or "head"."""
    frames: list[dict[str, Any]] = []
    sampled = []
    for label, profile in profiles.items():
        weights = [stack.cost for stack in profile.stacks]
        sampled.append(
            {
                "type": "sampled",
                "name": label,
                "unit": "bytes" if profile.cost is Cost.MEMORY else "seconds",
                "startValue": 0,
                "endValue": sum(weights),
                "samples": [[len(frames) + position for position in stack.functions] for stack in profile.stacks],
                "weights": weights,
            }
        )
        frames += map(_frame, profile.functions)
    document = {"$schema": SCHEMA, "name": name, "exporter": "perfboard", "shared": {"frames": frames}}
    return json.dumps(document | {"profiles": sampled}) + "\n"


def _frame(function: ProfiledFunction) -> dict[str, Any]:
    known = {"file": function.file, "line": function.line}
    return {"name": function.name} | {key: value for key, value in known.items() if value}
