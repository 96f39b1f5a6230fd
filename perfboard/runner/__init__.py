"""Runs a project's benchmarks, in the user's checkout or at other commits.

The three commands each have a folder, whose `driver.py` tells the whole flow:

- `check/` compares a pull request with its merge base;
- `nightly/` measures many commits, and follows up the alerts that they raise;
- `bisect/` finds the one commit behind a change.

They build on these, from the top down:

- `task.py` says what a nightly or a bisection measures, and `resume.py` keeps its progress on disk;
- `sessions/` runs pytest in subprocesses, and `boot/` is the code that it copies into them;
- `sides/` prepares a commit to run: its worktree, its build and its dependencies;
- `project/` reads the project's files without running them, and `git/` runs git;
- `machine.py` describes the hardware, and `secrets/` keeps credentials out of results.

A *side* is one version of the project, prepared to run its own code only. A *nightly* is a run of `perfboard run`,
which stores its results in the history.
"""
