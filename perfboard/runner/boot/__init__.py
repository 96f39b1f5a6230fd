"""Holds the code that the runner copies into the Python processes that it starts, as the package `perfboard_boot`.

A *side*, the version of the project that such a process runs, may have another release of perfboard installed, or
none. So these modules import only the standard library, pytest, pytest-benchmark, and each other by relative imports.
`sides.side.copy_boot_package` makes the copy.

- `startup` runs first in each Python process of a side. It keeps the side's imports apart from the user's checkout.
- `side`, `control`, `turns`, `profiling`, `session_defaults`, `untimed`, `without_gpu` and `start_delay` are pytest
  plugins.
- `pytest_internals` and `benchmark_internals` are the only modules of perfboard that use private names of pytest and
  pytest-benchmark. perfboard's own pytest plugin imports them from here.

This code and a side's pytest plugin may be of different releases. These names connect the two, and must not change:

- `attach_results` in `perfboard.plugins.pytest.plugin`, and the report attributes that start with `perfboard_`;
- the flags `--perfboard` and `--perfboard-journal`, and the journal's entries;
- the plugin name `perfboard_side`, and the keys `tree` and `checkout` in the variable `PERFBOARD_SIDE`;
- `hide_from_import_timing` in `perfboard_boot.startup`;
- the attribute `is_in_turns` of pytest-benchmark's fixture class;
- the attributes `function` and `is_async` of `TimedFunction`, which wraps a benchmark's function.
"""
