"""Prepares a *side*: one version of the project, ready to run its own code and nothing of another version's.

`side.py` puts a side together. It takes its files from `git/worktrees.py` or `builds.py`, and the checkout's benchmarks
from `overlay.py`. A check also gives it ignored files (`ignored_files.py`) and its own versions of packages
(`dependencies.py`), according to what it is seen to use (`usage.py`).
"""
