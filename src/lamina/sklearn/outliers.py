"""Finding outliers by their probability under a variational autoencoder."""

import hashlib
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from lamina.layers.autoencoders import VAE
from lamina.model import Sequential
from lamina.nn.distributions import Bernoulli, Composite, Gaussian
from lamina.sklearn.base import FLOATS, NetworkEstimator, mean_and_std, widths
from lamina.training.history import History
from lamina.validation import Limit, validate

_TRUSTED_DEVIATIONS = 5.0
"""Further out than this and than all training rows, the network's density is guesswork."""
_BINARY_DEVIATION = 0.1
"""How fast the score falls off a binary column's two values, as a share of their gap."""
# A large table is cut into fewer folds: its networks differ little, and each takes long to train.
_FOLDS, _FOLDS_IF_LARGE, _LARGE_TABLE = 5, 2, 5000
# How columns go together is learnt late, so with many rows per column a network trains for longer.
_UPDATES_PER_RATIO, _ENOUGH_UPDATES = 50, 1200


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

    def log_units(self, other: "_Columns") -> float:
        """What turns a log-density in these units into one in the units of `other`."""
        return float(np.log(other._unit / self._unit)[~self.binary & ~other.binary].sum())

    def distribution(self) -> Composite:
        parts = [(int(self.binary.sum()), Bernoulli()), (int((~self.binary).sum()), Gaussian())]
        return Composite(tuple(part for part in parts if part[0]))


class _Member(NamedTuple):
    """A network that was trained on all folds but one, and the columns that it was given."""

    network: Sequential
    columns: _Columns


def _fingerprints(x: np.ndarray, columns: _Columns) -> np.ndarray:
    """A number for each row, by which a training row is known again."""
    with np.errstate(over="ignore"):
        rows = np.ascontiguousarray(columns._scaled(x), np.float32) + 0
    digests = b"".join(hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in rows)
    return np.frombuffer(digests, "<u8")


@dataclass(kw_only=True, repr=False, eq=False)
class OutlierDetector(OutlierMixin, NetworkEstimator):  # type: ignore[misc]
    """Scores rows by their log-probability under a variational autoencoder.

    A column with at most two distinct values is modelled as Bernoulli, and any other as Gaussian.
    The columns need no scaling.

    A network finds the rows that it trained on more probable than new ones. So the table is cut
    into folds, and one network is trained without each. A training row is scored by the network
    that did not see it, and a new row by the mean of all.

    Args:
        contamination: The share of rows like the training rows that `predict` calls outliers.
        latent: The width of the code.
        hidden: The widths of the encoder's layers. The decoder mirrors them.
        samples: The number of codes drawn to estimate a row's probability.

    Attributes:
        offset_: The score below which a row is an outlier.
        binary_: Whether each column was taken as binary.
        network_: The network of the first fold.

    Example:
        >>> rows = np.random.default_rng(0).normal(size=(200, 3))
        >>> detector = lm.sklearn.OutlierDetector(random_state=0).fit(rows)
        >>> detector.predict([[0, 0, 0], [0, 9, 0]]).tolist()
        [1, -1]
    """

    contamination: float = 0.1
    latent: int = 4
    hidden: Any = (32,)
    samples: int = 32
    activation: Any = "tanh"
    weight_decay: float | None = 0.1

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train new networks. `y` is ignored."""
        share = validate(Annotated[float, Limit(gt=0, le=0.5)], self.contamination, "contamination")
        X = validate_data(self, X, dtype=FLOATS, ensure_min_samples=2)
        count = min(len(X), _FOLDS if len(X) < _LARGE_TABLE else _FOLDS_IF_LARGE)
        folds = check_random_state(self.random_state).permutation(len(X)) % count
        trained = [self._trained(X[folds != fold]) for fold in range(count)]
        self._members, self._columns = [member for member, _ in trained], _Columns(X)
        self._seen, firsts = np.unique(_fingerprints(X, self._columns), return_index=True)
        self._folds = folds[firsts].astype(np.int8)
        self.network_, self.history_ = self._members[0].network, trained[0][1]
        self.binary_ = self._columns.binary
        # A new row falls below the k-th lowest of n scores with probability k / (n + 1).
        self.offset_ = float(np.quantile(self._scores(X), share, method="weibull"))
        return self

    def _trained(self, x: np.ndarray) -> tuple[_Member, History]:
        columns, hidden = _Columns(x), widths(self.hidden)
        vae = VAE(
            self.latent, hidden, hidden[::-1], self.activation, distribution=columns.distribution()
        )
        options, run = self._plan(
            x, min(_UPDATES_PER_RATIO * len(x) // x.shape[1], _ENOUGH_UPDATES)
        )
        network = Sequential([vae], x.shape[1], **options)
        return _Member(network, columns), network.pretrain(columns.encoded(x)[0], **run)

    def _scores(self, x: np.ndarray) -> np.ndarray:
        if not hasattr(self, "_members"):  # Pickled when a detector had one network.
            return self._scores_by(_Member(self.network_, self._columns), x)
        fingerprints = _fingerprints(x, self._columns)
        nearest = np.searchsorted(self._seen, fingerprints).clip(max=len(self._seen) - 1)
        seen, total = self._seen[nearest] == fingerprints, np.zeros(len(x))
        for fold, member in enumerate(self._members):
            if (rows := ~seen | (self._folds[nearest] == fold)).any():
                total[rows] += self._scores_by(member, x[rows])
        return total / np.where(seen, 1, len(self._members))

    def _scores_by(self, member: _Member, x: np.ndarray) -> np.ndarray:
        rows, lost = member.columns.encoded(x)
        scores = member.network[0].reconstruction_log_probability(rows, self.samples)
        return np.asarray(scores - lost + member.columns.log_units(self._columns))

    def score_samples(self, X: Any) -> Any:
        """The log-probability of each row, in standardised units. Outliers score low."""
        return self._scores(self._checked(X))

    def decision_function(self, X: Any) -> Any:
        """The score less `offset_`: negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Any:
        """-1 for an outlier, and 1 for any other row."""
        return np.where(self.decision_function(X) < 0, -1, 1)
