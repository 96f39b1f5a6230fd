"""Talks to a perfboard server: the connection, pushing run files, and the outbox."""
