"""Keeps secrets from the programs that perfboard starts, and out of its results, which are stored and then shared.

To *mask* a secret is to replace it by a placeholder. perfboard's own secrets, such as its tokens, are *withheld*: they
are removed from the environment of its subprocesses. A result is therefore masked twice: by the pytest process that
makes it, and by the process that reads it, which alone knows the withheld secrets.

A mask never depends on the secret's value, so it gives nothing away and stays the same when the secret is changed.
"""

import contextlib
import dataclasses
import functools
import json
import math
import os
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from perfboard.results import Result
from perfboard.results.model import LOG
from perfboard.results.profile import Cost
from perfboard.runner.secrets.credentials import PASSWORD_KEY, Span, credentials, is_credential
from perfboard.runner.secrets.search import FRAGMENT, Search
from perfboard.runner.secrets.variables import is_secret_name, is_withheld, secrets_in

_MASK = "***"
NAME_MASK = "<secret>"  # names are copied into patterns, such as Perf-Accept's, where stars would match other names
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_PASSWORD_FIELD = re.compile(f"(?:{PASSWORD_KEY})$", re.IGNORECASE)


def masked(text: str) -> str:
    """Returns a log or a message without the environment's secrets, and without anything shaped like a credential."""
    return Secrets.in_environment().mask_log(text)


@dataclasses.dataclass(frozen=True, repr=False)
class Secrets:
    """Holds a set of known secrets. Its methods mask these, and also anything that is shaped like a credential."""

    shared: frozenset[str] = frozenset()  # the secrets that a benchmark's process knows too
    withheld: frozenset[tuple[str, str]] = frozenset()  # the others, as (variable name, secret)

    @classmethod
    def in_environment(cls) -> "Secrets":
        variables = [(name, value) for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"]
        found = [(name, value, secret) for name, value in variables for secret in secrets_in(name, value)]
        return cls(
            frozenset(secret for name, value, secret in found if not is_withheld(name, value)),
            frozenset((name, secret) for name, value, secret in found if is_withheld(name, value)),
        )

    @classmethod
    def in_parameters(cls, parameters: Mapping[str, object]) -> "Secrets":
        """Returns the credentials in a benchmark's parameters, so that they can be masked wherever else they appear."""
        texts = {name: value for name, value in parameters.items() if isinstance(value, str)}
        whole = frozenset(text for name, text in texts.items() if is_credential(name, text))
        return cls(whole.union(*(secrets_in("", text) for text in texts.values())))

    def __or__(self, other: "Secrets") -> "Secrets":
        return Secrets(self.shared | other.shared, self.withheld | other.withheld)

    def mask_log(self, text: str) -> str:
        """Masks a log or a message. Here even a secret that is an ordinary word is masked.

        Colours are removed, since pytest's highlighting puts their codes in the middle of a value.
        """
        return self.mask_text(_COLOUR.sub("", text), with_words=True)

    def mask_text(self, text: str, with_words: bool = False) -> str:
        found = [
            *_shared_search(self.shared).find(text, with_words),
            *_withheld_search(self.withheld).find(text, with_words),
        ]
        text = _replace_spans(text, ((span, _MASK) for span, _ in found))
        return _replace_spans(text, ((span, _MASK) for span in credentials(text, with_users=True)))

    def mask_name(self, name: str) -> str:
        """Masks a name. The result is the same whether or not the benchmark's process has masked it first.

        Withheld secrets are masked last, each as `<VARIABLE>`. That keeps different secrets apart without numbering
        them, which a process that sees one result at a time could not do.
        """
        name = _replace_spans(name, _shared_search(self.shared).find(name, False))
        name = _replace_spans(name, ((span, NAME_MASK) for span in credentials(name)))
        return _replace_spans(name, _withheld_search(self.withheld).find(name, False))

    def mask_names(self, names: Sequence[str]) -> list[str]:
        """Masks distinct names, and numbers those that then look alike."""
        masks = list(map(self.mask_name, names))
        return [mask + suffix for mask, suffix in zip(masks, suffixes(masks), strict=True)]

    def mask_parameter(self, name: str, value: Any) -> Any:
        """Masks a value of JSON's types. Its name can show that a short or ordinary value is a secret."""
        if isinstance(value, dict):
            passwords = [key for key, item in value.items() if _PASSWORD_FIELD.search(key) and isinstance(item, str)]
            return self.mask_parameters(value | dict.fromkeys(passwords, NAME_MASK))
        if isinstance(value, list):
            return [self.mask_parameter(name, item) for item in value]
        if not isinstance(value, str | int):
            return value
        text = str(value)
        shortest = FRAGMENT if isinstance(value, str) else math.inf  # the length from which a known secret is masked
        if is_secret_name(name):
            shortest = 4
        if (text in self.shared and len(text) >= shortest) or is_credential(name, text):
            return NAME_MASK
        return value if (mask := self.mask_name(text)) == text else mask

    def mask_parameters(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        values = (self.mask_parameter(name, value) for name, value in parameters.items())
        return dict(zip(self.mask_names(list(parameters)), values, strict=True))

    def mask_identities(self, results: Iterable[Result]) -> list[Result]:
        """Masks the names and parameters of distinct results, and numbers those that then look alike."""
        masks = [
            dataclasses.replace(
                result,
                benchmark=self.mask_name(result.benchmark),
                params=self.mask_parameters(result.params),
                compiler=self.mask_name(result.compiler),
                target=self.mask_name(result.target),
            )
            for result in results
        ]
        numbered = zip(masks, suffixes([result.identity for result in masks]), strict=True)
        return [dataclasses.replace(result, benchmark=result.benchmark + suffix) for result, suffix in numbered]

    def mask_artifact(self, name: str, text: str) -> str:
        """Masks an artifact. A profile is masked string by string: JSON's escapes would hide a secret in a source."""
        mask = functools.cache(self.mask_text)

        def mask_value(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: mask_value(item) for key, item in value.items()}
            if isinstance(value, list):
                return list(map(mask_value, value))
            return mask(value) if isinstance(value, str) else value

        if any(name == cost.artifact for cost in Cost):
            with contextlib.suppress(ValueError):
                return json.dumps(mask_value(json.loads(text)), separators=(",", ":"))
        return self.mask_text(text, with_words=name == LOG)

    def mask_content(self, result: Result) -> Result:
        """Masks all of a result that `mask_identities` does not."""
        metrics = zip(result.metrics, self.mask_names([metric.name for metric in result.metrics]), strict=True)
        units = {unit: self.mask_name(unit) for unit in {metric.unit for metric in result.metrics}}
        artifacts = (self.mask_artifact(name, text) for name, text in result.artifacts.items())
        return dataclasses.replace(
            result,
            reason=self.mask_log(result.reason),
            metrics=tuple(dataclasses.replace(metric, name=name, unit=units[metric.unit]) for metric, name in metrics),
            artifacts=dict(zip(self.mask_names(list(result.artifacts)), artifacts, strict=True)),
        )


def suffixes(keys: Sequence[Hashable]) -> list[str]:
    """Returns "#1", "#2" and so on for the keys that are equal, and "" for each that is unique."""
    totals, seen = Counter(keys), Counter[Hashable]()
    numbers = []
    for key in keys:
        seen[key] += 1
        numbers.append(f"#{seen[key]}" if totals[key] > 1 else "")
    return numbers


@functools.lru_cache(16)
def _shared_search(secrets: frozenset[str]) -> Search:
    return Search(dict.fromkeys(sorted(secrets), NAME_MASK))


@functools.lru_cache(4)
def _withheld_search(secrets: frozenset[tuple[str, str]]) -> Search:
    return Search({secret: f"<{name}>" for name, secret in sorted(secrets)})


def _replace_spans(text: str, masks: Iterable[tuple[Span, str]]) -> str:
    """Returns the text with each span replaced by its mask. Spans that overlap get one mask."""
    parts, done = list[str](), 0
    for (start, end), mask in sorted(masks):
        if start >= done:
            parts += text[done:start], mask
        done = max(done, end)
    return "".join([*parts, text[done:]])
