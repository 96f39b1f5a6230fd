"""Imports perfboard's own run files."""

from collections.abc import Iterator

from perfboard.plugins.importers.interface import Importer, Source
from perfboard.results.run import Run
from perfboard.results.runfile import FORMAT, from_document


def recognises(source: Source) -> bool:
    return source.has("format") and source.document["format"] == FORMAT


def read(source: Source) -> Iterator[Run]:
    yield from_document(source.document, str(source.path))


IMPORTER = Importer("run file", recognises, read)
