"""Holds the parts of `make gpu`."""
