"""Finds the values that Python code only counts or logs and never uses otherwise, by a data-flow analysis of bytecode.

A value flows to the variable that its statement assigns, to the list that it is appended to, or into a logging call.
Any other statement, such as a `return` or an `if`, uses it. The analysis ignores the order of statements, and
identifies an attribute by its name alone, whichever object has it. For example:

    def forward(self, x):
        self.calls += 1
        self.step += 1
        print(self.calls)
        return x * self.step

Here `only_grows("calls")` is true, so a program can just add 1 on each call. `step` is used by the result, so
`only_grows("step")` is false.
"""

import dis
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from types import CodeType

from perfboard.compiler.frontend.python_state.running_code import is_installed

# Special targets that a value can flow to, in addition to the names of variables.
USED, _INCREASED, _ASSIGNED = "<used>", "<increased>", "<assigned>"
_LOGGING = frozenset({"print", "write", "warn", "log", "debug", "info", "warning", "error", "critical", "add_scalar"})

Instructions = Sequence[dis.Instruction]


class DataFlow:
    """Holds the flows in some pieces of code. Names in `exposed` can be read in other ways, so count as used."""

    def __init__(self, codes: Iterable[CodeType], exposed: Iterable[str]) -> None:
        self._targets = defaultdict[Hashable, set[Hashable]](set, {name: {USED} for name in exposed})
        for code in codes:
            self._add(code)

    def reached_from(self, *sources: Hashable) -> set[Hashable]:
        """Returns all targets that the sources flow to. A source is a name, or a call as its code and offset."""
        found, pending = set[Hashable](), list(sources)
        while pending:
            new = self._targets[pending.pop()] - found
            pending += new
            found |= new
        return found

    def only_grows(self, name: str) -> bool:
        """Tells whether the code does nothing with a name except `+=` or `-=`, `append` or `extend`, and logging."""
        return self._targets[name] - _LOGGING == {_INCREASED} and USED not in self.reached_from(name)

    def _add(self, code: CodeType) -> None:
        """Adds the flows in a piece of code. A value that no recognised statement takes counts as used."""
        if not is_installed(code):  # a user's own method is no logging call, even if it is named `write`
            self._targets[code.co_name].add(USED)
        steps, targets = list(dis.get_instructions(code)), defaultdict[int, set[Hashable]](set)
        for end in range(len(steps)):
            for step, target in self._statement_flows(code, _statement_ending_at(steps, end), steps[end + 1 : end + 2]):
                targets[step.offset].add(target)
        for step in steps:
            for source in _names(code, step) if "LOAD" in step.opname else [(code, step.offset)]:
                self._targets[source] |= targets.get(step.offset, {USED})

    def _statement_flows(
        self, code: CodeType, run: Instructions, following: Instructions
    ) -> Iterator[tuple[dis.Instruction, Hashable]]:
        """Yields each instruction of an assignment, an `append` or a logging call, with the target of its value."""
        *_, last = run
        chain = [step for step in run[:-1] if _start(step) == _start(last) and _names(code, step)]  # as in `a.b.c`
        callee = chain[-1].argval if chain and last.opname.startswith("CALL") else None
        if callee in _LOGGING and following[0].opname == "POP_TOP":
            yield from ((step, callee) for step in run)
            return
        if callee in ("append", "extend") and len(chain) > 1:
            subject, adds = chain[-2], True
        elif last.opname.startswith("STORE"):
            subject = chain[-1] if chain and not _names(code, last) else last
            adds = any(step.argrepr in ("+=", "-=") for step in run[-4:])
        else:
            return
        for name in _names(code, subject):
            self._targets[name].add(_INCREASED if adds else _ASSIGNED)
            if subject is not last and subject.argval in code.co_varnames[: code.co_argcount]:
                self._targets[name].add(USED)  # it is the caller's container
            if callee or _has_one_target(run):
                yield from ((step, _INCREASED if adds and step in chain else name) for step in run)


def _has_one_target(assignment: Instructions) -> bool:
    """Tells whether an assignment stores its value once and consumes it, unlike `a, b = c, d` and `if a := b`."""
    left = sum(dis.stack_effect(step.opcode, step.arg, jump=False) for step in assignment)
    return left == 0 and sum(step.opname.startswith("STORE") for step in assignment) == 1


def call_at(code: CodeType, offset: int) -> Instructions:
    """Returns the instructions of the call that a frame is making, given its `f_lasti`. The last is the call itself."""
    steps = [step for step in dis.get_instructions(code) if step.offset <= offset]
    return _statement_ending_at(steps, len(steps) - 1)


def _statement_ending_at(steps: Instructions, end: int) -> Instructions:
    """Returns the instructions of the call or assignment that ends at `end`. Any other instruction is returned alone.

    They are those that run just before it and whose source text does not start earlier than its own.
    """
    if not (steps[end].opname.startswith(("STORE", "CALL", "PRECALL")) and (start := _start(steps[end]))):
        return [steps[end]]
    before = itertools.takewhile(lambda k: _start(steps[k]) >= start, reversed(range(end)))
    return steps[min(before, default=end) : end + 1]


def _start(step: dis.Instruction) -> tuple[int, ...]:
    """Returns the line and column at which an instruction's source text starts, or () if it has none."""
    at = step.positions
    return (at.lineno, at.col_offset) if at and at.lineno and at.col_offset is not None else ()


def _names(code: CodeType, step: dis.Instruction) -> list[Hashable]:
    """Returns the names that an instruction loads or stores.

    A local variable is paired with its code. A string constant counts as a name, since it may be meant for `getattr`.
    """
    if "_FAST" in step.opname:
        return [(code, name) for name in (step.argval if isinstance(step.argval, tuple) else [step.argval])]
    return [step.argval] if isinstance(step.argval, str) and step.opname.startswith(("LOAD", "STORE")) else []
