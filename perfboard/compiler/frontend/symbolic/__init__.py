"""Handles symbolic sizes, with which one compiled variant serves tensors of many shapes."""
