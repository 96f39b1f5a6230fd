"""Finding the one commit behind a change."""
