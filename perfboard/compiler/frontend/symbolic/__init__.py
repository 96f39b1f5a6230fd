"""Handles symbolic sizes, which may change from call to call, so that one compilation serves many shapes."""
