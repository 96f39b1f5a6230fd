"""Reads other tools' result files, for `perfboard import` and for command benchmarks.

A plugin that adds a format needs only the names exported here. An import goes through these modules:

1. `reading` decodes a file into a `Source`, and asks each `Importer` whether it recognises it.
2. That importer, one of `formats`, gives a `Reading` for each run in the file. `fields`, `units` and `dates` parse
   the values. For CSV, `tables` splits the rows and `columns` works out what each column means.
3. `runs` makes a `Run` of each reading, with the user's `flags`, its commit from `commits`, and an id from `run_ids`.
4. `batch` walks the folders, and stores each file whole or not at all.
"""

from perfboard.plugins.importers.interface import Hints, Importer, LineError, Reading, Source

__all__ = ["Hints", "Importer", "LineError", "Reading", "Source"]
