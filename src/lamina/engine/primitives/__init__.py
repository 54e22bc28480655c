"""The primitives. Each has its constructor, with the shape rule, beside its gradient rule.

What each one computes is defined by the NumPy backend.
"""
