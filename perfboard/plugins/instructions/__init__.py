"""Counts the machine instructions that a benchmark's call executes, for the collector `cpu_instructions`.

Instructions are counted in a pytest session of their own, the *counting session*, which ends before anything is timed.
It may have to run under valgrind. And what a call executes depends on the hash seed and on the state of the heap, which
repeat only in a session that does not time. `plugins/pytest/counting.py` starts that session.

- `collector` makes the calls and the metric.
- `perf_events` and `valgrind` are the two sources of counts.
"""
