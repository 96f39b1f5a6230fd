"""Holds the automatic schedules for a CPU. Start reading at `automatic.py`.

A schedule says how a loop nest is vectorized, tiled and divided among threads, and which operands are copied first.
"""
