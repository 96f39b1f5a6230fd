"""The database of runs. It hands out `results` objects and pandas frames, never rows."""

from perfboard.store.alerts import Checkpoint as Checkpoint
from perfboard.store.alerts import Track as Track
from perfboard.store.database import StoreError as StoreError
from perfboard.store.store import ResultStore as ResultStore
