"""Takes a graph through the stages, and describes what came out."""
