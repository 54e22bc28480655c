"""Training and predicting on Ray. Importing `cluster`, which holds `lm.Ray`, does not import Ray.

A `WorkerPool` is the worker processes, and a `Job` is one call's use of them. `training` makes
rounds from the rows that `sharding` shares out and the vectors of `exchange`.
"""
