"""Writes the tables of docs/reference/ops.md from the code: `python -m tests.compiler.ops_page`."""

import re

from perfboard.compiler.graph.composites import COMPOSITES
from perfboard.compiler.graph.functions import FUNCTIONS
from perfboard.compiler.graph.statistics import STATISTICS
from perfboard.compiler.graph.types import DType
from tests.compiler.claims import CLAIMED, GAPS
from tests.paths import ROOT

PAGE = ROOT / "docs" / "reference" / "ops.md"


def _listed(names):
    return ", ".join(f"`{name}`" for name in names)


def _table(header, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def tables():
    graph = {"types": DType.__members__, "pointwise": FUNCTIONS, "composite": COMPOSITES, "reductions": STATISTICS}
    return {
        "claimed": _table(
            ["kind", f"{sum(map(len, CLAIMED.values()))} functions and variants"],
            [(kind, _listed(names)) for kind, names in CLAIMED.items()],
        ),
        "gaps": _table(
            ["function", "with", "because"], [(_listed(gap.entries), gap.calls, gap.reason) for gap in GAPS.values()]
        ),
        "graph": _table(["kind", "names"], [(kind, _listed(names)) for kind, names in graph.items()]),
    }


def refreshed(page):
    for name, table in tables().items():
        page, count = re.subn(rf"(<!-- generated: {name} -->\n\n)(\|.*\n)*", rf"\g<1>{table}", page)
        assert count == 1, f"the page needs one marker for the table {name}"
    return page


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
