"""Finds the Python variables that a traced function reads and changes, so that its program behaves as it does.

`tracker.py` is the entry point. It runs the function under `running_code.py`, which reports each piece of code that
starts. `reachable.py` follows the names in that code to the places that it can read, and `places.py` guards and
restores those. `data_flow.py` picks out the counters and timers that no result depends on.
"""
