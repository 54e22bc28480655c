"""Constraints: projections that parameters go through after every update."""

from dataclasses import KW_ONLY
from typing import Literal

import numpy as np

from lamina import validation
from lamina.engine import Array
from lamina.errors import ConfigError
from lamina.parts import Part
from lamina.validation import Positive, Share


class Constraint(Part, family="constraint"):
    """A projection of the parameters that `on` names: a kind, or keys such as `("W", "RW")`."""

    _: KW_ONLY
    on: Literal["weights", "biases", "all"] | tuple[str, ...] = "weights"

    def apply(self, w: Array, axes: tuple[int, ...]) -> Array:
        """The constrained parameter. `axes` are those of `w` that feed one output unit."""
        raise ConfigError(f"{type(self).__name__} needs a method apply(self, w, axes).")


class NonNegative(Constraint, aliases=("non_neg",)):
    """max(w, 0)."""

    def apply(self, w: Array, axes: tuple[int, ...]) -> Array:
        return np.maximum(w, 0)


class NormConstraint(Constraint, abstract=True):
    """Rescales by r, the L2 norm over `axes`: by default, that of each unit's incoming weights."""

    _: KW_ONLY
    axes: tuple[int, ...] | None = None

    def apply(self, w: Array, axes: tuple[int, ...]) -> Array:
        axes = axes if self.axes is None else self.axes
        if len({axis % w.ndim for axis in axes if -w.ndim <= axis < w.ndim}) < len(axes):
            raise ConfigError(
                f"{type(self).__name__}: axes={axes} are not distinct axes of a parameter of shape "
                f"{w.shape}. Change axes, or choose other parameters with on=."
            )
        return w * self.scale(np.sqrt(np.sum(w * w, axis=axes, keepdims=True)))

    def scale(self, r: Array) -> Array:
        """The factor for weights whose norm is `r`."""
        raise NotImplementedError


class UnitNorm(NormConstraint):
    """w / r. Weights that are all zero stay so."""

    def scale(self, r: Array) -> Array:
        return 1 / np.where(r == 0, 1, r)


class MaxNorm(NormConstraint):
    """w * min(r, max) / (r + epsilon).

    Srivastava et al. 2014, "Dropout: a simple way to prevent neural networks from overfitting".
    """

    max: Positive = 2.0
    _: KW_ONLY
    epsilon: Positive = 1e-6

    def scale(self, r: Array) -> Array:
        return np.minimum(r, self.max) / (r + self.epsilon)


class MinMaxNorm(NormConstraint):
    """w * (rate * clip(r, min, max) / (r + epsilon) + 1 - rate).

    A `rate` below 1 moves the norm only that share of the way, as in Keras. DL4J multiplies the
    term 1 - rate by r, which disturbs weights that are already within the bounds.
    """

    min: validation.NonNegative = 0.0
    max: Positive = 1.0
    rate: Share = 1.0
    _: KW_ONLY
    epsilon: Positive = 1e-6

    def check(self) -> None:
        if self.min > self.max:
            raise ConfigError(f"MinMaxNorm: min ({self.min}) cannot exceed max ({self.max}).")

    def scale(self, r: Array) -> Array:
        return self.rate * np.clip(r, self.min, self.max) / (r + self.epsilon) + (1 - self.rate)
