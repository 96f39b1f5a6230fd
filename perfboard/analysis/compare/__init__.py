"""Compares what a store holds of two commits, variants or machines."""
