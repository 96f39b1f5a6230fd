"""Programs: the callables that choose, compile and run the code for each class of calls."""
