"""Reads the user's repository with git, and checks other commits out beside it."""
