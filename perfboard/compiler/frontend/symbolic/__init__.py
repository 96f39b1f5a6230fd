"""Part of the front end."""
