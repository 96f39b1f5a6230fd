"""Sends HTTP requests: the client that all of perfboard shares, calls to a perfboard server, and pushing runs."""
