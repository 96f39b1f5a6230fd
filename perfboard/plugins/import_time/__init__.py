"""Times the import of a module in fresh processes, for `perf.import_time`.

`timer` starts the processes, and `child` is the script that each one runs. `profilers/imports.py` makes the profile.
"""
