"""Passes that bring code written in any style, such as an imported graph, to the tuned kernels."""
