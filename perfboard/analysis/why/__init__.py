"""Says why something changed, from the artifacts and the environment on its two sides."""
