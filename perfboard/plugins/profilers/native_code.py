"""Names what runs outside Python: torch's eager operators and, with py-spy, the functions of compiled extensions."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from perfboard.plugins.profilers.builder import RawFrame
from perfboard.plugins.profilers.sampling import RawStack, stack_of, wall_time
from perfboard.results.profile import FrameOrigin

LEAST_SHARE = 0.3  # of the time, that must be in extensions for py-spy to be started
NATIVE_DEPTH = 3  # the innermost native frames that are kept
_TORCH = re.compile(r"(?:torch(?:\._C(?:\.\w+)?)?|TensorBase|_?VariableFunctionsClass)\.([a-z]\w*)")
_SYNTAX = re.compile(
    r"__?(\w+?)__|(add|sub|mul|div|matmul|neg|pow|eq|ne|lt|le|gt|ge)_?"
)  # what `a @ b` and the like call

Costs = dict[RawStack, float]
Repeat = Callable[[Callable[[], bool]], int]  # makes calls while a condition holds, and returns how many


def as_operator(frame: RawFrame) -> RawFrame:
    """Returns a built-in function of torch as an operator, such as `torch.relu`, and any other frame as it is."""
    match = None if frame.file else _TORCH.fullmatch(frame.name)
    return RawFrame("", f"torch.{match[1]}", 0, FrameOrigin.OPERATOR) if match else frame


def with_operators(costs: Costs, total: float, repeat_while: Repeat, seconds: float) -> Costs:
    """Gives operators such as `a @ b` frames of their own. Python tells no hook of those, so torch is asked.

    Their time is taken from that of the function that they are in. `total` is the seconds of one call.
    """
    files = {frame.file.replace("\\", "/") for stack in costs for frame in stack}
    if "torch" not in sys.modules or any("/_dynamo/" in file or "/perfboard/compiler/" in file for file in files):
        return costs  # compiled code would be compiled again for the mode
    timed = defaultdict[RawStack, Counter[RawStack]](Counter)  # nanoseconds, by functions and then by whole stack

    def time_operator(mode: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        began = wall_time()
        result = function(*args, **kwargs or {})
        spent = wall_time() - began
        if match := _SYNTAX.fullmatch(getattr(function, "__name__", "")):
            stack = stack_of(sys._getframe(1))
            operator = RawFrame("", f"torch.{match[1] or match[2]}", 0, FrameOrigin.OPERATOR)
            timed[_functions(stack)][*stack, operator] += int(spent * 1e9)
        return result

    end = wall_time() + seconds
    with type(
        "OperatorTimer", (sys.modules["torch"].overrides.TorchFunctionMode,), {"__torch_function__": time_operator}
    )():
        calls = repeat_while(lambda: wall_time() < end)
    scale, own = sum(costs.values()) / (total * calls * 1e9 or 1), defaultdict[RawStack, list[RawStack]](list)
    for stack in costs:
        own[_functions(stack)].append(stack)
    named = defaultdict(float, costs)
    for functions, operators in timed.items():
        available = sum(costs[stack] for stack in own[functions])
        for stack in operators:  # one that was called as a method has its frame already
            operators[stack] *= _functions(stack) not in own
        if taken := min(operators.total() * scale, available):
            for stack in own[functions]:
                named[stack] *= max(1 - taken / available, 0)
            for stack, spent in operators.items():
                named[stack] += taken * spent / operators.total()
    return {stack: cost for stack, cost in named.items() if cost > 0}


def _functions(stack: RawStack) -> RawStack:
    return tuple(frame._replace(line=0) for frame in stack)


def with_native_frames(costs: Costs, repeat_while: Repeat, seconds: float) -> Costs:
    """Divides the cost of each call of an extension among the native functions that py-spy finds below it.

    The costs stay as they are if py-spy is missing, may not attach to this process, or finds nothing in `seconds`.
    """
    program = shutil.which("py-spy", path=os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]))
    inside = {stack for stack in costs if len(stack) > 1 and _is_extension(stack[-1])}
    if (
        not program
        or sys.platform != "linux"
        or sum(map(costs.__getitem__, inside)) < LEAST_SHARE * sum(costs.values())
    ):
        return costs
    found = parse_native_stacks(_record(program, repeat_while, seconds))
    divided = defaultdict[RawStack, float](float)
    for stack, cost in costs.items():
        place = (stack[-2].file, stack[-2].line) if stack in inside else None
        below = (place and found.get(place)) or Counter([()])
        for frames, count in below.items():
            divided[stack + frames] += cost * count / below.total()
    return divided


def _is_extension(frame: RawFrame) -> bool:
    """Tells whether a frame is a built-in function of an installed package other than torch."""
    package = frame.name.partition(".")[0]
    is_known = package == "ndarray" or (package in sys.modules and package not in sys.stdlib_module_names)
    return not frame.file and frame.origin is FrameOrigin.NATIVE and is_known


def _record(program: str, repeat_while: Repeat, seconds: float) -> str:
    """Lets py-spy sample this process while it makes calls, and returns the stacks in its raw format."""
    with tempfile.TemporaryDirectory(prefix="perfboard-") as folder, contextlib.suppress(OSError):
        output, end = Path(folder, "stacks"), wall_time() + seconds
        flags = ["record", "--native", "--full-filenames", "--format=raw", "--rate=200", f"--output={output}"]
        quiet: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        with subprocess.Popen([program, *flags, f"--pid={os.getpid()}"], **quiet) as spy:
            try:
                repeat_while(lambda: spy.poll() is None and wall_time() < end)
                spy.send_signal(signal.SIGINT)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    spy.wait(seconds)
            finally:
                spy.kill()
        return output.read_text(errors="replace")
    return ""


def parse_native_stacks(text: str) -> dict[tuple[str, int], Counter[RawStack]]:
    """Returns py-spy's native frames with their counts, by the file and the line of the Python frame above them."""
    found = defaultdict[tuple[str, int], Counter[RawStack]](Counter)
    for frames, count in re.findall(r"^(.+) (\d+)$", text, re.MULTILINE):
        if match := re.fullmatch(r".*\(([^;]+\.py):(\d+)\);(?!.*\.py:\d+\))(.+)", frames):
            # A frame is `name (file)`. One without a symbol has an address for its name, which differs between runs.
            names = [frame.rpartition(" (")[0] for frame in match[3].split(";") if not frame.startswith("0x")]
            native = tuple(RawFrame("", name[:120]) for name in names[-NATIVE_DEPTH:] if name)
            found[match[1], int(match[2])][native] += int(count)
    return found
