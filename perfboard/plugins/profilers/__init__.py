"""Holds the profilers, which say where one call of a benchmark spends its time or its memory.

Start with `wall_clock.profile_time`. Every profiler hands its frames to `builder.ProfileBuilder`, which finds their
sources with `results.source_code` and their packages with `results.source_files`.

These modules run inside a side, whose Python may lack perfboard's dependencies. At their top level they import only the
standard library, each other and `perfboard.results`.
"""
