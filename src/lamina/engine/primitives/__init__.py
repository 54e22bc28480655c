"""The primitives. Each is declared with its shape rule, beside its gradient rule.

What each one computes is defined by the NumPy backend.
"""
