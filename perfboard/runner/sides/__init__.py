"""Versions of the project, each ready to run its own code: worktrees, builds and imports."""
