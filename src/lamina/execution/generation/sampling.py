"""Choosing the next token from a model's scores."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

import numpy as np

from lamina.errors import ConfigError
from lamina.parts import Part, fields
from lamina.validation import Count, Limit, Natural, NonNegative

_Mass = Annotated[float, Limit(gt=0, le=1)]


def as_logits(scores: np.ndarray) -> np.ndarray:
    """A float64 copy of logits, or the logarithms of probabilities."""
    values = scores.astype(np.float64)
    with np.errstate(divide="ignore"):
        return np.log(values) if values.min() >= 0 and abs(values.sum() - 1) < 1e-3 else values


class Sampling(Part, abstract=True):
    """The options of `generate`, which says what they mean."""

    tokens: Natural = 256
    temperature: NonNegative | None = None
    top_k: Count | None = None
    top_p: _Mass | None = None
    seed: int | None = None
    stop: str | tuple[str, ...] = ()
    stream: bool = False

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """From a call's own arguments, of which it takes those that it knows."""
        return cls(**{name: arguments[name] for name in fields(cls)})

    def check(self) -> None:
        if "" in self.stops:
            raise ConfigError("stop cannot be an empty text.")

    @property
    def stops(self) -> tuple[str, ...]:
        return (self.stop,) if isinstance(self.stop, str) else self.stop

    def generator(self, prompt: int) -> "np.random.Generator":
        """Each prompt has its own draws, so that it does not depend on the others in its batch."""
        return np.random.default_rng(None if self.seed is None else [self.seed % 2**64, prompt])

    def choose(self, scores: np.ndarray, random: "np.random.Generator") -> int:
        """A token, from probabilities or logits. The temperature comes first, then the limits."""
        temperature = self.temperature
        if temperature is None:
            temperature = float(self.top_k is not None or self.top_p is not None)
        if temperature == 0 or self.top_k == 1:
            return int(scores.argmax())
        logits = as_logits(scores)
        with np.errstate(over="ignore", under="ignore"):
            weights = np.exp((logits - logits.max()) / temperature)
        if self.top_k is not None and self.top_k < len(weights):
            weights *= weights >= np.partition(weights, -self.top_k)[-self.top_k]
        if self.top_p is not None:
            falling = np.sort(weights)[::-1]
            sums = np.cumsum(falling)
            weights *= weights >= falling[np.searchsorted(sums, self.top_p * sums[-1])]
        sums = np.cumsum(weights)
        return int(np.searchsorted(sums, (1 - random.random()) * sums[-1]))
