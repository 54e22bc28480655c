"""Fused operations, one to a file. Each is a primitive that carries its own definition."""
