"""Measures torch.compile with Inductor. `build` is the entry point, and only `internals` uses private names."""
