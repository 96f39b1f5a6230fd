"""Asks the plugins for their facts about this machine."""

import numbers

from perfboard.plugins.registry import registry
from perfboard.report.escaping import one_line

MAX_FACT = 200


def machine_facts() -> dict[str, str]:
    facts = {}
    for entry in registry().usable("machine_facts"):
        with entry.guarded():
            if not isinstance(fact := entry.value(), str | numbers.Real | None):
                raise TypeError(f"a fact must be text, a number or None, not {type(fact).__name__}")
            if fact is not None and str(fact).strip():
                facts[entry.name] = one_line(" ".join(str(fact).split()), MAX_FACT)
    return dict(sorted(facts.items()))
