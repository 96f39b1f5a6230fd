"""What an importer is given and gives back."""

from perfboard.plugins.importers.interface import Hints, Importer, LineError, Reading, Source

__all__ = ["Hints", "Importer", "LineError", "Reading", "Source"]
