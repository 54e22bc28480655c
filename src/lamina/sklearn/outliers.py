"""Finding outliers by their probability under a variational autoencoder."""

from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils.validation import validate_data

from lamina.layers.autoencoders import VAE
from lamina.model import Sequential
from lamina.nn.distributions import Bernoulli, Composite, Gaussian
from lamina.sklearn.base import FLOATS, NetworkEstimator, mean_and_std, widths
from lamina.validation import Limit, validate

_TRUSTED_DEVIATIONS = 5.0
"""Further out than this and than all training rows, the network's density is guesswork."""
_BINARY_DEVIATION = 0.1
"""How fast the score falls off a binary column's two values, as a share of their gap."""


class _Columns:
    """Brings a table into the network's range: binary columns first, then standardised ones."""

    def __init__(self, x: Any) -> None:
        low, high = x.min(axis=0), x.max(axis=0)
        self.binary = ((x == low) | (x == high)).all(axis=0)
        mean, std = mean_and_std(x)
        self._start = np.where(self.binary, low, mean)
        self._unit = np.where(self.binary & (high > low), high - low, std)
        self._limit = np.abs(self._scaled(x)).max(axis=0, initial=_TRUSTED_DEVIATIONS)

    def _scaled(self, x: Any) -> Any:
        return (x - self._start) / self._unit

    def encoded(self, x: Any) -> tuple[Any, Any]:
        """The nearest rows that the network can judge, and the log-probability lost on the way.

        That loss follows a normal tail, so a wild value always scores lower than a mild one.
        """
        z = np.clip(self._scaled(x), -1e100, 1e100)
        near = np.where(self.binary, z > 0.5, np.clip(z, -self._limit, self._limit))
        squares = np.where(self.binary, ((z - near) / _BINARY_DEVIATION) ** 2, z * z - near * near)
        return near[:, np.argsort(~self.binary, kind="stable")], squares.sum(axis=1) / 2

    def distribution(self) -> Composite:
        parts = [(int(self.binary.sum()), Bernoulli()), (int((~self.binary).sum()), Gaussian())]
        return Composite(tuple(part for part in parts if part[0]))


@dataclass(kw_only=True, repr=False, eq=False)
class OutlierDetector(OutlierMixin, NetworkEstimator):  # type: ignore[misc]
    """Scores rows by their log-probability under a variational autoencoder.

    A column with at most two distinct values is modelled as Bernoulli, and any other as Gaussian.
    The columns need no scaling.

    Args:
        contamination: The share of the training rows that `predict` calls outliers.
        latent: The width of the code.
        hidden: The widths of the encoder's layers. The decoder mirrors them.
        samples: The number of codes drawn to estimate a row's probability.

    Attributes:
        offset_: The score below which a row is an outlier.
        binary_: Whether each column was taken as binary.
    """

    contamination: float = 0.1
    latent: int = 4
    hidden: Any = (32,)
    samples: int = 32
    activation: Any = "tanh"
    weight_decay: float | None = 0.1

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train a new network. `y` is ignored."""
        share = validate(Annotated[float, Limit(gt=0, le=0.5)], self.contamination, "contamination")
        X = validate_data(self, X, dtype=FLOATS)
        columns, hidden = _Columns(X), widths(self.hidden)
        vae = VAE(
            self.latent, hidden, hidden[::-1], self.activation, distribution=columns.distribution()
        )
        options, run = self._plan(X)
        network = Sequential([vae], X.shape[1], **options)
        self.history_ = network.pretrain(columns.encoded(X)[0], **run)
        self.network_, self._columns, self.binary_ = network, columns, columns.binary
        self.offset_ = float(np.percentile(self._scores(X), 100 * share))
        return self

    def _scores(self, x: Any) -> Any:
        rows, lost = self._columns.encoded(x)
        return self.network_[0].reconstruction_log_probability(rows, self.samples) - lost

    def score_samples(self, X: Any) -> Any:
        """The log-probability of each row, in standardised units. Outliers score low."""
        return self._scores(self._checked(X))

    def decision_function(self, X: Any) -> Any:
        """The score less `offset_`: negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Any:
        """-1 for an outlier, and 1 for any other row."""
        return np.where(self.decision_function(X) < 0, -1, 1)
