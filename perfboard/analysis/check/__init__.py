"""Judges runs that were just measured, for a pull-request check or a bisection."""
