"""Lamina: declared neural networks, traced once and run in one native call."""
