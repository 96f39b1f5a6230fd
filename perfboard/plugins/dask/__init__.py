"""The Dask executor. `errand`, `machine_lock` and `worker` run on the workers, and the rest where the command does."""
