"""Stores a compiled program as the artifacts of a result, and reads its description back from them.

The artifacts are, in this order: `explain`, which is text for people; the listings, which are the program's text after
each stage of its compiler; and `explain.json`, which is its `Description`.
"""

import contextlib
import json
from collections.abc import Mapping
from typing import Any

from perfboard.results.programs.description import VERSION, Description
from perfboard.results.programs.version_1 import upgrade
from perfboard.results.runfile import first_error, validator_for

EXPLANATION, DESCRIPTION = "explain", "explain.json"
GRAPH_PREFIX = "graph/"  # starts the name of each listing of a graph
LOOP_LISTINGS = "steps", "loops", "schedule"  # these lie between the graphs and the generated code

Artifacts = Mapping[str, str]


class DescriptionError(ValueError):
    """Reports that a compiled program's description cannot be read. The message says why."""


class NewerDescriptionError(DescriptionError):
    """Reports a description with a version that only a later perfboard knows."""


def program_artifacts(explanation: str, listings: Artifacts, description: Description) -> dict[str, str]:
    """Returns a program's artifacts. `listings` must be in the order of the compiler's stages."""
    return {EXPLANATION: explanation, **listings, DESCRIPTION: _to_json(description)}


def listing_names(artifacts: Artifacts) -> list[str]:
    """Returns the names of a compiled program's listings in order, or nothing for any other artifacts."""
    if EXPLANATION not in artifacts or DESCRIPTION not in artifacts:
        return []
    names = list(artifacts)
    return names[names.index(EXPLANATION) + 1 : names.index(DESCRIPTION)]


def final_graph_name(artifacts: Artifacts) -> str | None:
    """Returns the name of the listing of the graph after the last pass, if there is one."""
    return next((name for name in reversed(listing_names(artifacts)) if name.startswith(GRAPH_PREFIX)), None)


def read_description(artifacts: Artifacts) -> Description | None:
    """Returns the description among a result's artifacts, or None if they are not those of a compiled program.

    Raises DescriptionError if it is damaged or too new. A user's own artifact can have the same name, so a text that
    is no description is an error only if listings come with it.
    """
    if DESCRIPTION not in artifacts:
        return None
    try:
        return _parse(artifacts)
    except DescriptionError as error:
        if isinstance(error, NewerDescriptionError) or listing_names(artifacts):
            raise
        return None


def to_comparable(before: Artifacts, after: Artifacts) -> tuple[Artifacts, Artifacts]:
    """Returns two results' artifacts, rewritten so that their texts are equal where the programs are the same.

    Descriptions can be equal and yet differ as text, by their version or by lines of the user's code that have moved.
    The earlier result then gets the later one's description and explanation.
    """
    before, after = _to_same_version(before, after)
    if before.get(DESCRIPTION) != after.get(DESCRIPTION) and listing_names(before) == listing_names(after):
        with contextlib.suppress(DescriptionError, KeyError):
            if _parse(before) == _parse(after):
                return {**before, EXPLANATION: after[EXPLANATION], DESCRIPTION: after[DESCRIPTION]}, after
    return before, after


def _to_same_version(before: Artifacts, after: Artifacts) -> tuple[Artifacts, Artifacts]:
    """Returns two results' artifacts, with the older description rewritten if only the other has today's version."""
    if DESCRIPTION not in before or DESCRIPTION not in after:
        return before, after
    try:
        versions = [_load(side[DESCRIPTION])[1] for side in (before, after)]
        if versions[0] < versions[1] == VERSION:
            return {**before, DESCRIPTION: _to_json(_parse(before))}, after
        if versions[1] < versions[0] == VERSION:
            return before, {**after, DESCRIPTION: _to_json(_parse(after))}
    except DescriptionError:
        pass  # the texts are compared as they are, and `read_description` gives the cause
    return before, after


def _to_json(description: Description) -> str:
    return json.dumps(description.to_dict(), indent=1)


def _load(text: str) -> tuple[dict[str, Any], int]:
    """Returns a description's JSON and its version."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        raise DescriptionError("it is not JSON") from None
    if not isinstance(document, dict) or not {"dispatches", "target"} & document.keys():
        raise DescriptionError("it describes no program")
    version = document.get("version", 1)
    if type(version) is not int or version < 1:
        raise DescriptionError(f"its version, {version!r:.40}, is unknown")
    return document, version


def _parse(artifacts: Artifacts) -> Description:
    """Reads a description of any known version. Unknown keys are ignored, so a release can add one."""
    from pydantic import ValidationError  # recording a benchmark must not need pydantic

    text = artifacts[DESCRIPTION]
    document, version = _load(text)
    if version > VERSION:
        raise NewerDescriptionError(f"it has version {version}, which needs a newer perfboard")
    if version == 1:
        try:
            text = json.dumps(upgrade(document, artifacts.get(final_graph_name(artifacts) or "", "")))
        except KeyError as error:
            raise DescriptionError(f"it lacks the key {error}") from None
        except (TypeError, AttributeError, RecursionError):
            raise DescriptionError("one of its values has the wrong type") from None
    try:
        description: Description = validator_for(Description).validate_json(text, strict=True)
    except ValidationError as error:
        raise DescriptionError(": ".join(filter(None, first_error(error)))) from None
    return description
