"""Keeps runs, alerts and tokens in SQLite or PostgreSQL. Callers get dataclasses and pandas frames, never rows."""

from perfboard.store.alerts import Checkpoint as Checkpoint
from perfboard.store.alerts import Track as Track
from perfboard.store.errors import StoreError as StoreError
from perfboard.store.store import ResultStore as ResultStore
