"""Puts into words how two of the compiler's descriptions of a program differ."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

Description = dict[str, Any]


def changed_decisions(before: str, after: str) -> list[str]:
    """The most telling first, from the JSON of two `describe()`. Nothing if either is something else."""
    try:
        old, new = json.loads(before), json.loads(after)
        decisions = list(_decisions(old, new))
        sentences = [sentence for is_cause, sentence in decisions if is_cause]
        sentences += [*_dispatches(old, new), *_accesses(old, new), *_spills(old, new)]
        return list(dict.fromkeys(sentences + [sentence for is_cause, sentence in decisions if not is_cause]))
    except (ValueError, LookupError, TypeError, RecursionError):  # a user's own artifact can have the same name
        return []


def only_kernels(described: str) -> bool:
    """Whether generated code does all the work, with no call into torch."""
    try:
        return all(dispatch["kind"] == "kernel" for dispatch in json.loads(described)["dispatches"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return False


def _unnumbered(text: str) -> str:
    """One more op renumbers all the values after it."""
    return re.sub(r"\b(v|tmp|kernel)\d+", r"\1", text)


def _without(items: list[dict[str, Any]], others: list[dict[str, Any]], *fields: str) -> list[dict[str, Any]]:
    """The items for which the others have no match in these fields."""

    def key(item: dict[str, Any]) -> tuple[str, ...]:
        return tuple(_unnumbered(str(item[name])) for name in fields)

    spare, left = Counter(map(key, others)), []
    for item in items:
        spare[key(item)] -= 1
        if spare[key(item)] < 0:
            left.append(item)
    return left


def _decisions(old: Description, new: Description) -> Iterator[tuple[bool, str]]:
    """Each with whether it is a likely cause. A schedule, or a decision that lapses, mostly follows from another."""
    fields = "stage", "subject", "outcome"
    dropped = _without(old["decisions"], new["decisions"], *fields)
    for made in _without(new["decisions"], old["decisions"], *fields):
        replaced = next((d for d in dropped if not _without([d], [made], "stage", "subject")), None)
        if replaced:
            dropped.remove(replaced)
        instead = f", instead of: {replaced['outcome']}" if replaced else ""
        sentence = f"{made['stage']}: {made['subject']}: {made['outcome']} ({made['reason']}){instead}"
        yield made["stage"] != "schedule", sentence
    for gone in dropped:
        yield False, f"{gone['stage']}: {gone['subject']}: no longer so: {gone['outcome']} ({gone['reason']})"


def _dispatches(old: Description, new: Description) -> Iterator[str]:
    then, now = old["dispatches"], new["dispatches"]
    if len(then) != len(now):
        yield f"dispatches went from {len(then)} to {len(now)}"
    for ones, others, verb in (now, then, "is now"), (then, now, "is no longer"):
        for dispatch in _without(ones, others, "kind", "ops"):
            if dispatch["kind"] != "kernel":
                yield f"{', '.join(dispatch['ops'])} {verb} a {dispatch['kind']}"
            elif not dispatch["nests"]:  # another compiler's, of which there is no more to tell
                yield f"{', '.join(dispatch['ops']) or dispatch['name']} {verb} a kernel"


def _spills(old: Description, new: Description) -> Iterator[str]:
    """An older description has no figures."""
    then = {dispatch["name"]: dispatch["usage"] for dispatch in old["dispatches"] if "usage" in dispatch}
    for dispatch in new["dispatches"]:
        was, now = then.get(dispatch["name"]), dispatch.get("usage")
        if was and now and was["spills"] != now["spills"]:
            registers = f"with {now['registers']} registers instead of {was['registers']}"
            used = registers if now["registers"] != was["registers"] else f"with {now['registers']} registers"
            yield f"spills of {dispatch['name']} went from {was['spills']} to {now['spills']}, {used}"


def _accesses(old: Description, new: Description) -> Iterator[str]:
    then, now = _by_tensor(old), _by_tensor(new)
    fields = "index", "factor", "emitted_bytes"
    for what in (what for what in now if what in then):
        gone = _without(then[what], now[what], *fields)
        for access in _without(now[what], then[what], *fields):
            # Its counterpart has the same index, or else is the next that went. A new one is set against the narrowest.
            was = next((other for other in gone if other["index"] == access["index"]), gone[0] if gone else None)
            if was:
                gone.remove(was)
            else:
                was = min(then[what], key=lambda other: other["factor"])
                if access["factor"] >= was["factor"]:
                    continue
            if was["factor"] != access["factor"]:
                verb = "narrowed" if access["factor"] < was["factor"] else "widened"
                yield f"{what} {verb} from {was['factor']} to {access['factor']}: {access['reason']}"
            elif was["emitted_bytes"] and access["emitted_bytes"] not in (None, was["emitted_bytes"]):
                yield f"{what} is emitted {access['emitted_bytes']} B wide instead of {was['emitted_bytes']} B"


def _by_tensor(description: Description) -> dict[str, list[dict[str, Any]]]:
    """The accesses that move along the lanes."""
    found = defaultdict[str, list[dict[str, Any]]](list)
    for dispatch in description["dispatches"]:
        for access in (access for nest in dispatch["nests"] for access in nest["accesses"] if access["factor"]):
            found[f"{access['kind']} of {access['tensor']}"].append(access)
    return found
