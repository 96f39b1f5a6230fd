r"""Holds one module for each command. Each imports what it needs when it runs, so that `--help` is quick.

A command function's docstring is its help text, in which a line with `\b` keeps the next paragraph from being wrapped.
"""
