"""The database of runs. It hands out `results` objects and pandas frames, never rows."""

from perfboard.store.database import StoreError
from perfboard.store.store import Store

__all__ = ["Store", "StoreError"]
