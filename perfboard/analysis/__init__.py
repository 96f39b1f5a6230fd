"""Reads the store and applies the detectors. This is the one place that decides what a regression is.

project.py loads a project's runs and series. findings/ says what happened to each series, suite and benchmark, and
alerts/ groups that by culprit. compare/ and check/ judge two commits, why/ explains a change, and views/ prepares what
is drawn.
"""
