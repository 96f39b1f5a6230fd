"""Results, runs and alerts as pandas frames."""
