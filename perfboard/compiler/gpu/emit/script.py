"""The text of a Triton function while it is being written: its lines, its names, and what it has computed already."""

import contextlib
import itertools
import keyword
from collections import ChainMap, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from perfboard.compiler.graph.types import DType
from perfboard.compiler.index.expr import Atom, Expr, Var
from perfboard.compiler.index.sizes import Factor, FloorDiv, Size, Symbol, Symbolic
from perfboard.compiler.kernel.body import Buffer

Site = tuple[int, int]  # a nest of the kernel, and an access of that nest
Span = frozenset[int]

_RESERVED = frozenset({"pid", "tl", "triton", "libdevice", "range", "float", "kernel", *keyword.kwlist})


@dataclass(frozen=True)
class TritonValue:
    """`span` holds the dimensions of the block along which it varies. With none it is a scalar."""

    text: str
    span: Span = frozenset()

    def __str__(self) -> str:
        return self.text


@dataclass
class Signature:
    """What the functions of one kernel share: its parameters, in their order, and the helpers that they call."""

    pointers: dict[Buffer, str]
    symbols: frozenset[str]
    workspaces: dict[str, tuple[DType, Size]] = field(default_factory=dict)  # scratch that each launch allocates
    sizes: dict[str, Size] = field(default_factory=dict)
    helpers: dict[str, str] = field(default_factory=dict)  # by name, what each makes of `a` and `b`

    def size_parameter(self, size: Size, wish: str) -> str:
        if known := next((name for name, other in self.sizes.items() if other == size), None):
            return known
        is_usable = wish.isidentifier() and wish not in _RESERVED and not wish.endswith("_ptr") and "__" not in wish
        name = wish if is_usable else f"size__{len(self.sizes)}"
        self.sizes[name] = size
        return name

    def spell(self, given: Expr | Size) -> str:
        """The text of an index or a size. The sizes that it needs become parameters."""
        return str(self.in_parameters(given)) if isinstance(given, Expr) else str(self._size(given))

    def in_parameters(self, expr: Expr) -> Expr:
        """The same expression, fit only for printing."""
        if not expr.symbols:
            return expr
        return Expr(tuple((self._atom(atom), self._size(c)) for atom, c in expr.terms), self._size(expr.const))

    def _atom(self, atom: Atom) -> Atom:
        return atom if isinstance(atom, Var) else type(atom)(self.in_parameters(atom.operand), self._size(atom.divisor))

    def _size(self, size: Size) -> Size:
        if isinstance(size, int):
            return size
        return Symbolic(tuple((tuple(map(self._factor, monomial)), c) for monomial, c in size.terms))

    def _factor(self, factor: Factor) -> Factor:
        if isinstance(factor, Symbol):
            return Symbol(self.size_parameter(factor.size, factor.name), factor.multiple, factor.least)
        if factor.numerator >= 0 and factor.divisor > 0:
            return FloorDiv(self._size(factor.numerator), self._size(factor.divisor))
        # Triton's division rounds toward zero, so the launch works out a quotient that may be negative.
        return Symbol(self.size_parameter(Symbolic((((factor,), 1),)), ""), least=None)


class Script:
    """Every name is given once, because Triton takes a second assignment inside a loop for a carried value."""

    def __init__(self, signature: Signature, wide: bool, coarse: bool, threads: int, realigns: bool) -> None:
        self.signature, self.wide, self.coarse, self.threads = signature, wide, coarse, threads
        self.realigns = realigns
        self.lines: list[str] = []
        self.sites: dict[int, list[Site]] = defaultdict(list)  # by line
        self.spans: dict[str, Span] = {"pid": frozenset()}  # by name
        self._taken = {*_RESERVED, *signature.symbols, *signature.pointers.values()}
        self._known = ChainMap[str, TritonValue]()
        self._defined: dict[str, int] = {}
        self._numbers = defaultdict[str, Iterator[int]](itertools.count)
        if wide:
            self.line("pid = pid.to(tl.int64)")

    def line(self, text: str, site: Site | None = None) -> None:
        if site:
            self.sites[len(self.lines)].append(site)
        self.lines.append("    " * len(self._known.maps) + text)

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._known, first = self._known.new_child(), len(self.lines)
        yield
        if len(self.lines) == first:
            self.line("pass")
        self._known = self._known.parents

    @contextlib.contextmanager
    def loop(self, wish: str, stop: str, step: int = 1, start: str = "0") -> Iterator[str]:
        name = self.fresh(wish)
        stop = f"tl.cast({stop}, tl.int64)" if self.wide and stop.isdigit() else stop
        bounds = stop if (start, step) == ("0", 1) else f"{start}, {stop}, {step}"
        with self.block(f"for {name} in range({bounds})"):
            yield name

    def fresh(self, wish: str, span: Span = frozenset()) -> str:
        """A wish that ends in # is numbered."""
        wish = wish if wish.isascii() else "i#"
        name, pattern = wish, wish if wish.endswith("#") else f"{wish}_#"
        while name in self._taken or name.endswith("#"):
            name = pattern.replace("#", str(next(self._numbers[pattern])))
        self._taken.add(name)
        self.spans[name] = span
        return name

    def variable(self, wish: str, text: str, span: Span = frozenset(), site: Site | None = None) -> TritonValue:
        name = self.fresh(wish, span)
        self._defined[name] = len(self.lines)
        self.line(f"{name} = {text}", site)
        return TritonValue(name, span)

    def let(self, wish: str, text: str, span: Span = frozenset(), site: Site | None = None) -> TritonValue:
        """Names an expression that always has the same value, unless it has a name already."""
        if text not in self._known:
            self._known[text] = self.variable(wish, text, span, site)
        elif site:
            self.sites[self._defined[self._known[text].text]].append(site)
        return self._known[text]

    def once(self, text: str) -> None:
        """Writes a line that has no further effect when it is repeated."""
        if text not in self._known:
            self._known[text] = TritonValue(text)
            self.line(text)

    def workspace(self, dtype: DType, elements: Size) -> str:
        name = f"work{len(self.signature.workspaces)}__ptr"
        self.signature.workspaces[name] = dtype, elements
        return name
