"""The database of runs. It hands out `results` objects and pandas frames, never rows."""

from perfboard.store.alerts import Checkpoint, Track
from perfboard.store.database import StoreError
from perfboard.store.store import Store

__all__ = ["Checkpoint", "Store", "StoreError", "Track"]
