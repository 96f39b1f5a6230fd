"""Reads MLIR as text: a user's file, and what IREE dumps after each phase."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from perfboard.errors import PerfboardError
from perfboard.plugins.compilers.third_party import make_dispatch
from perfboard.results.programs.description import DescribedDispatch, DispatchKind

MAX_BYTES = 256 << 20
GRAPH_PHASES = "input", "abi", "preprocessing", "global-optimization", "dispatch-creation", "flow"

_STRING = r'"(?:[^"\\]|\\.)*"'
_LOCATION = re.compile(rf" loc\((?:{_STRING}|[^()\"]|\((?:{_STRING}|[^()\"]|\([^()]*\))*\))*\)")
_DATA = re.compile(r'"(?:0x)?[0-9A-Fa-f]{128,}"')  # weights, and the executables themselves
_FEATURES = re.compile(r'(?<=cpu_features = ")[^"]*')  # whose order differs between versions
_FUNCTION = re.compile(r'^  (?:util|func)\.func (public |private )?@"?([^("]+)"?\((.)(.*?)^  }', re.M | re.S)
_COMMAND = re.compile(r'stream\.cmd\.(dispatch|copy|fill)\b(.*)((?:\n\s+(?:ro|wo|rw) %.*)*)|\.call @"?([^("]+)')
_BINDING = re.compile(r"(ro|wo|rw) (%\w+)\[%?(\w+) for %?(\w+)\]")


@dataclass(frozen=True)
class EntryLaunches:
    """Holds what one call of a module's function launches."""

    entry: str  # the function's name
    has_parameters: bool
    dispatches: list[DescribedDispatch]
    copies: int  # the number of copy and fill commands, which do not count as dispatches


def read_source(path: Path) -> str:
    """Returns the text of a user's .mlir file, which is in UTF-8, or in UTF-16 with a byte order mark."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise PerfboardError(f"{path} is larger than {MAX_BYTES >> 20} MB")
        data = path.read_bytes()
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise PerfboardError(f"{str(path)[:200]} cannot be read: {error.strerror}; give a .mlir file's path") from None
    except UnicodeDecodeError:
        raise PerfboardError(f"{path} is not MLIR as text in UTF-8 or UTF-16") from None
    return re.sub(r"\r\n?", "\n", text)


def phases(folder: Path) -> dict[str, str]:
    """Returns IREE's dumps by phase, in order.

    Binary data is left out, and so are source locations, which would put every line into a diff.
    """
    numbered = ((re.search(r"\.(\d+)\.([\w-]+)\.mlir$", path.name), path) for path in folder.glob("*.mlir"))
    found = {}
    for _, phase, path in sorted((int(parts[1]), parts[2], path) for parts, path in numbered if parts):
        text = re.sub(r"^#loc\d* = .*\n", "", path.read_text("utf-8", "replace"), flags=re.MULTILINE)
        text = _DATA.sub('"..."', text)
        found[phase] = _FEATURES.sub(lambda listed: ",".join(sorted(listed[0].split(","))), _LOCATION.sub("", text))
    return found


def launches(stream: str, entry: str | None, source: str) -> EntryLaunches:
    """Finds what one call of `entry` launches, in the dump after the phase `stream`. `source` names it in errors.

    A loop's body, and each branch, counts once.
    """
    found = {name: (scope, first != ")", body) for scope, name, first, body in _FUNCTION.findall(stream)}
    public = [name for name, (scope, _, _) in found.items() if scope != "private " and not name.endswith("$async")]
    entry = entry or (public[0] if len(public) == 1 else "main")
    if entry not in public:
        raise PerfboardError(f"{source} has no function {entry}; give `entry`, one of: {', '.join(public) or 'none'}")
    commands = list(_find_commands(entry, {name: body for name, (_, _, body) in found.items()}))
    dispatches = [
        _describe_dispatch(symbols, bindings, stream) for kind, symbols, bindings in commands if kind == "dispatch"
    ]
    return EntryLaunches(entry, found[entry][1], dispatches, len(commands) - len(dispatches))


def _find_commands(function: str, bodies: Mapping[str, str]) -> Iterator[tuple[str, str, str]]:
    """Yields the kind, the symbols and the bindings of each command of a function and of those that it calls."""
    others = {name: body for name, body in bodies.items() if name != function}
    for kind, symbols, bindings, callee in _COMMAND.findall(bodies.get(function, "")):
        yield from _find_commands(callee, others) if callee else [(kind, symbols, bindings)]


def _describe_dispatch(symbols: str, bindings: str, stream: str) -> DescribedDispatch:
    """Describes a dispatch command. Each buffer is named by its resource and its offset there."""
    name = re.findall(r'@"?([\w$.]+)', symbols.partition("[")[0].partition("(")[0])[-1]
    body = re.search(rf'func\.func @"?{re.escape(name)}"?\(.*?^      }}', stream, re.M | re.S)
    ops = re.findall(r"= (?:linalg|iree_linalg_ext|iree_encoding)\.(?!index)(\w+)", body[0] if body else "")
    buffers = []
    for mode, resource, offset, size in _BINDING.findall(bindings):
        place = resource if offset == "c0" else f"{resource}+{offset[1:]}"
        buffers.append((mode, place, f"{size[1:]} B" if re.fullmatch(r"c\d+", size) else ""))
    reads, writes = ({buffer: size for mode, buffer, size in buffers if word in mode} for word in "rw")
    return make_dispatch(name, DispatchKind.KERNEL, ops, reads, writes)
