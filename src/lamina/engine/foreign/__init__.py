"""Users' code: traced if it can be and is pure, and otherwise called while the program runs."""

from lamina.engine.foreign.calls import call, is_ours, pure

__all__ = ["call", "is_ours", "pure"]
