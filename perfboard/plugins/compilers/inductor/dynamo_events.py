"""Notes where dynamo breaks a graph and why it compiles a function again."""

import os
import re
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from torch._dynamo import convert_frame
from torch._dynamo.symbolic_convert import InstructionTranslatorBase

from perfboard.results.programs.decisions import Decision, DecisionKind

_TORCH = os.path.dirname(torch.__file__) + os.sep
_RESUMED = re.compile(r"(?:torch_dynamo_resume_in_)+(.*?)(?:_at_\d+)+$")
_IDENTITY = re.compile(r"\b0x[0-9a-f]{6,}\b|\b\d{12,}\b")


@dataclass
class Watch:
    breaks: dict[object, Decision] = field(default_factory=dict)  # by their place in the source
    recompiles: list[Decision] = field(default_factory=list)


@contextmanager
def watching_dynamo() -> Iterator[Watch]:
    """Its counters miss breaks at a branch, and count one inside a call once for every caller."""
    watch = Watch()
    log_break = InstructionTranslatorBase.log_graph_break
    find_reasons = convert_frame.get_and_maybe_log_recompilation_reasons  # type: ignore[attr-defined]

    def on_break(translator: Any, code_options: Any, reason: str, exc: Any) -> None:
        stack = getattr(exc, "real_stack", None) or torch._guards.TracingContext.extract_stack()
        if stack and not exc.logged:
            place = _users(stack)
            watch.breaks.setdefault((place.filename, place.lineno), _break(place, reason))
        log_break(translator, code_options, reason, exc)

    def on_recompile(entries: Any, frame: Any, *more: Any, **keywords: Any) -> list[str]:
        reasons = find_reasons(entries, frame, *more, **keywords)
        if not keywords.get("skip_logging"):
            where = _function(frame.f_code.co_name, frame.f_code.co_filename)
            watch.recompiles.append(DecisionKind.RECOMPILE.decision(_failed_guard(reasons), **where))
        return reasons

    with (
        mock.patch.object(InstructionTranslatorBase, "log_graph_break", on_break),
        mock.patch.object(convert_frame, "get_and_maybe_log_recompilation_reasons", on_recompile),
    ):
        yield watch


def _users(stack: Sequence[traceback.FrameSummary]) -> traceback.FrameSummary:
    """The innermost frame that is not torch's own."""
    return next((frame for frame in reversed(stack) if not frame.filename.startswith(_TORCH)), stack[-1])


def _function(name: str, file: str) -> dict[str, str]:
    return {"function": _RESUMED.sub(r"\1", name), "file": os.path.basename(file)}


def _break(place: traceback.FrameSummary, reason: str) -> Decision:
    """The line's number is in the reason, which a comparison passes over: an edit above the line moves it."""
    lines = [line.strip() for line in reason.strip().splitlines()]
    told = next((n for n, line in enumerate(lines) if line.startswith("Explanation: ")), None)
    why = lines[0] if told is None else f"{lines[told - 1]}: {lines[told].removeprefix('Explanation: ')}"
    function = _function(place.name, place.filename)
    reason = f"line {place.lineno}: {_stable(why)}"
    if place.line:
        return DecisionKind.GRAPH_BREAK.decision(reason, code=place.line, **function)
    return DecisionKind.GRAPH_BREAK_WITHOUT_SOURCE.decision(reason, **function)


def _failed_guard(reasons: Sequence[str]) -> str:
    """Of the latest compilation. Dynamo adds the numbers of the compilation, and the guard's origin in a comment."""
    if not reasons:
        return "dynamo gives no reason"
    return _stable(re.sub(r"^[\d/]+: |\s+# .*", "", reasons[0].strip().partition("\n")[0]))


def _stable(text: str) -> str:
    """Without objects' addresses and files' folders."""
    return re.sub(r"(?<![\w.])/(?:[^\s/'\"]+/)+", "", _IDENTITY.sub("...", text)).rstrip(". ")
