"""`lm.forecast`.

`inputs` encodes the past of a series, with the simple forecasts of `smoothing`. `learners` holds
the networks, `validation` blends them all, and `training` joins them into one graph.
"""
