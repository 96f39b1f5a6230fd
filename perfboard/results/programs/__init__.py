"""Defines what is recorded about a compiled program: its description, its compiler's decisions and its metrics.

The compilers write these types and the analysis and the dashboard read them. This is the only package of perfboard
that the compiler imports, so it loads nothing but the standard library.
"""
