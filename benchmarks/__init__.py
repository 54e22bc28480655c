"""Lamina beside tuned peers. Run `python -m benchmarks`; the method is in docs/speed."""
