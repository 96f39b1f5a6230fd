"""The automatic schedules for a CPU: for each kind of nest, its lanes, tiles, copies and tasks."""
