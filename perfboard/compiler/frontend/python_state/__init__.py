"""Finds the Python variables that a traced function reads and changes, so that its program behaves as it does.

`tracker.py` is the entry point. It runs the function under `running_code.py`, which reports each piece of code that
starts. `reachable.py` follows the names in that code to the places that it can read, such as attributes and dict
entries. `places.py` checks those for changes and restores them. `data_flow.py` picks out the counters and timers that
no result depends on.
"""
