"""Reads the store and applies the detectors. This is the one place that decides what a regression is.

project.py loads a project's runs and its series, each of which is one metric of one benchmark over time. findings/ says
what happened to each series, suite and benchmark, and alerts/ groups that by the commit that caused it. compare/ and
check/ judge two commits, why/ explains a change, and views/ prepares what is drawn.
"""
