"""Records, as decisions, where Dynamo breaks a graph and why it compiles a function again.

A `Decision` is one choice of a compiler with its reason, in the form that reports show and compare.
"""

import os
import re
import traceback
import types
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

from perfboard.plugins.compilers.inductor import internals
from perfboard.results.programs.decisions import Decision, DecisionKind
from perfboard.results.programs.locations import SourceLocation
from perfboard.results.programs.source_lines import portable

_TORCH = os.path.dirname(torch.__file__) + os.sep
_RESUMED = re.compile(r"(?:torch_dynamo_resume_in_)+(.*?)(?:_at_\d+)+$")
_IDENTITY = re.compile(r"\b0x[0-9a-f]{6,}\b|\b\d{12,}\b")


@dataclass
class DynamoEvents:
    """Holds the graph breaks and the recompilations so far."""

    breaks: dict[object, Decision] = field(default_factory=dict)  # by their place in the source
    recompiles: list[Decision] = field(default_factory=list)


@contextmanager
def record_dynamo_events() -> Iterator[DynamoEvents]:
    """Yields the events of the block as they happen.

    Dynamo's own counters will not do: they miss a break at a branch, and count one inside a call once for every caller.
    """
    events = DynamoEvents()

    def on_break(stack: Sequence[traceback.FrameSummary], reason: str) -> None:
        frame = _users_frame(stack)
        events.breaks.setdefault((frame.filename, frame.lineno), _break_decision(frame, reason))

    def on_recompile(code: types.CodeType, reasons: Sequence[str]) -> None:
        function = _function_fields(code.co_name, code.co_filename)
        location = portable(SourceLocation(code.co_filename, code.co_firstlineno))
        events.recompiles.append(DecisionKind.RECOMPILE.decision(_failed_guard(reasons), location, **function))

    with internals.observing_dynamo(on_break, on_recompile):
        yield events


def _users_frame(stack: Sequence[traceback.FrameSummary]) -> traceback.FrameSummary:
    """Returns the innermost frame that is not torch's own."""
    return next((frame for frame in reversed(stack) if not frame.filename.startswith(_TORCH)), stack[-1])


def _function_fields(name: str, file: str) -> dict[str, str]:
    """Returns the fields that name a function. The part of one that resumes after a break has that function's name."""
    return {"function": _RESUMED.sub(r"\1", name), "file": os.path.basename(file)}


def _break_decision(frame: traceback.FrameSummary, reason: str) -> Decision:
    """Describes a graph break.

    The line number goes into the reason, which is not compared between runs, since any edit above the line changes it.
    """
    lines = [line.strip() for line in reason.strip().splitlines()]
    explanation = next((n for n, line in enumerate(lines) if line.startswith("Explanation: ")), None)
    why = (
        lines[0]
        if explanation is None
        else f"{lines[explanation - 1]}: {lines[explanation].removeprefix('Explanation: ')}"
    )
    function = _function_fields(frame.name, frame.filename)
    reason, location = _strip_volatile(why), portable(SourceLocation(frame.filename, frame.lineno or 0))
    if frame.line:
        return DecisionKind.GRAPH_BREAK.decision(reason, location, code=frame.line, **function)
    return DecisionKind.GRAPH_BREAK_WITHOUT_SOURCE.decision(reason, location, **function)


def _failed_guard(reasons: Sequence[str]) -> str:
    """Returns the guard that failed for the latest compilation, without Dynamo's numbers and comment."""
    if not reasons:
        return "dynamo gives no reason"
    return _strip_volatile(re.sub(r"^[\d/]+: |\s+# .*", "", reasons[0].strip().partition("\n")[0]))


def _strip_volatile(text: str) -> str:
    """Returns a text without objects' addresses and files' folders, which differ between processes."""
    return re.sub(r"(?<![\w.])/(?:[^\s/'\"]+/)+", "", _IDENTITY.sub("...", text)).rstrip(". ")
