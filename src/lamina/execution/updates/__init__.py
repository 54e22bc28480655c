"""Changing a network's parameters: gradients, their check, and the update."""
