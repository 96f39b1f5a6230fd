"""Defines the model of a comparison, and compares what a store holds of two commits, variants or machines."""
