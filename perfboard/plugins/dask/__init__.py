"""Measures commits on a Dask cluster, for `--executor dask://HOST:PORT`.

The *client* is the machine where the command runs. It keeps the store, the journal and each job's state, and only the
measuring happens on a worker. A job gets there and back in these steps:

1. `executor` runs each commit's job in a thread of the client, with a `DaskRemote` as its task's `remote`.
2. When the job asks to measure, `remote` reserves a worker from the `WorkerPool` in `cluster`. `hardware` says
   which kind of machine that must be.
3. `cluster` makes a `JobRequest`, with the commits as a git pack from `bundles`. The user's checkout is a second
   bundle, which each worker gets only once. `connection` submits both as a Dask task for that one worker.
4. On the worker, `worker.run_request` starts `job_process` as a subprocess. That takes the `machine_lock`, unpacks
   the bundles into a new repository, and measures there as it would on the client.
5. Progress and finished results go back at once as Dask events, and the run as the task's return value.
6. If the worker is lost, `remote` sends the request to another one, without the benchmarks that have finished.
"""
