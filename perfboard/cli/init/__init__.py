"""Sets a project up: works out its settings and its CI workflows, and writes them without losing anything."""
