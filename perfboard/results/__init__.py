"""Defines what a benchmark measured, on which machine and at which commit, as frozen dataclasses."""

from perfboard.results.model import Better, Commit, Machine, Metric, Result, Status

__all__ = ["Better", "Commit", "Machine", "Metric", "Result", "Status"]
