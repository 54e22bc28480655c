"""Lamina beside tuned peers. Run `python -m benchmarks`; docs/performance.md gives the method."""
