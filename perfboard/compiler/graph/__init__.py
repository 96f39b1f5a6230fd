"""The graph IR: typed SSA over a closed set of ops, with its text form and passes."""
