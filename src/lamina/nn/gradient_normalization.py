"""Rescaling and clipping of gradients, before penalties are added and the updater runs."""

from dataclasses import KW_ONLY
from typing import Annotated, Literal

import numpy as np

from lamina.engine import Array
from lamina.errors import ConfigError
from lamina.parts import Part
from lamina.validation import Coerce, Positive


class GradientNormalization(Part, family="gradient normalization"):
    """A rule for one group of gradients. `per` says what makes a group."""

    _: KW_ONLY
    per: Literal["parameter", "layer", "network"] = "layer"

    def apply(self, gradients: list[Array]) -> list[Array]:
        """The normalised gradients of one group."""
        raise ConfigError(f"{type(self).__name__} needs a method apply(self, gradients).")


GradientNormalizationLike = Annotated[str | GradientNormalization, Coerce(GradientNormalization.of)]


class RenormalizeL2(GradientNormalization):
    """g / norm, where norm is the L2 norm of the whole group. A zero gradient stays zero."""

    def apply(self, gradients: list[Array]) -> list[Array]:
        norm = _norm(gradients)
        scale = 1 / np.where(norm == 0, norm + 1e-5, norm)
        return [g * scale for g in gradients]


class ClipL2(GradientNormalization, aliases=("clip_norm",)):
    """g * threshold / norm, if the group's L2 norm exceeds `threshold`.

    Pascanu et al. 2013, arXiv:1211.5063. `per="network"` is PyTorch's `clip_grad_norm_` and Optax's
    `clip_by_global_norm`.
    """

    threshold: Positive = 1.0

    def apply(self, gradients: list[Array]) -> list[Array]:
        scale = self.threshold / np.maximum(_norm(gradients), self.threshold)
        return [g * scale for g in gradients]


class ClipValue(GradientNormalization):
    """Each element clipped to plus or minus `threshold`, whatever the group."""

    threshold: Positive = 1.0

    def apply(self, gradients: list[Array]) -> list[Array]:
        return [np.clip(g, -self.threshold, self.threshold) for g in gradients]


def _norm(gradients: list[Array]) -> Array:
    return np.sqrt(sum(np.sum(g * g) for g in gradients))
