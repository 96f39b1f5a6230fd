"""Takes a graph through the compiler's stages, and describes and measures the result."""
