"""Training and predicting on Ray. Only `cluster` can be imported without it."""
