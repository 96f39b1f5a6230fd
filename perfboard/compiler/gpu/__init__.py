"""The GPU back end: Triton source."""
