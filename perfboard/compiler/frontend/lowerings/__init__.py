"""Lowers torch's operators to graph ops, with one module for each family of operators.

A lowering is a function that builds the graph ops for one aten operator. To add one, write it in the module of its
family, under `@lowers("name")` from `table.py`. An operator without a lowering is first decomposed into simpler ones
where torch knows how (`tracing/decompositions.py`), and otherwise becomes a call of eager torch (`fallback.py`).
"""

from perfboard.compiler.frontend.lowerings import (  # noqa: F401 (importing a family registers its lowerings)
    attention,
    constructors,
    contractions,
    indexing,
    layout,
    norms,
    pointwise,
    pooling,
    reductions,
    value_checks,
)
