"""What the estimators share: their training options, and checking input as scikit-learn does."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from lamina.nn.gradient_normalization import ClipL2
from lamina.nn.schedules import CosineSchedule
from lamina.nn.updaters import AdamW
from lamina.validation import Count, NonNegative, Positive, validate

FLOATS = (np.float64, np.float32)
"""A network takes the dtype of float data, and the first of these for any other."""

# Without `epochs`: the usual number, brought within these updates, but never under the fewest.
_USUAL_EPOCHS, _FEWEST_EPOCHS, _UPDATES = 100, 20, (300, 2000)
# Without `weight_decay`, it is this much per column per row, up to a limit.
_DECAY, _MOST_DECAY = 40, 1.5
_BATCH_SIZE, _RATE = 32, 0.01
_DENSE_AT_ONCE = 1 << 20


@dataclass(kw_only=True, repr=False, eq=False)
class NetworkEstimator(BaseEstimator):  # type: ignore[misc]
    """An estimator that trains a network with AdamW, at a rate that decays along a cosine.

    Args:
        epochs: By default 100: more for a tiny table, and down to 20 for a large one.
        learning_rate: The rate at its peak.
        weight_decay: AdamW's. By default it grows with the columns per row, as overfitting does.

    Attributes:
        network_: The trained network.
        history_: Its loss in each epoch.
    """

    activation: Any = "relu"
    epochs: int | None = None
    batch_size: int | None = _BATCH_SIZE
    learning_rate: float | None = _RATE
    weight_decay: float | None = None
    random_state: Any = None
    verbose: bool = False

    def _plan(self, x: Any, least_updates: int = 0) -> tuple[dict[str, Any], dict[str, Any]]:
        """The options of the network, and those of its training on the rows `x`."""
        rows, columns = x.shape
        size = validate(Count | None, self.batch_size, "batch_size") or _BATCH_SIZE
        batches = -(-rows // size)
        epochs = validate(Count | None, self.epochs, "epochs")
        if epochs is None:
            updates = int(np.clip(max(_USUAL_EPOCHS * batches, least_updates), *_UPDATES))
            epochs = max(updates // batches, _FEWEST_EPOCHS)
        peak = validate(Positive | None, self.learning_rate, "learning_rate") or _RATE
        steps = epochs * batches
        decay = validate(NonNegative | None, self.weight_decay, "weight_decay")
        if decay is None:
            decay = min(_DECAY * columns / rows, _MOST_DECAY)
        options = {
            "updater": AdamW(CosineSchedule(peak, steps, steps // 20), weight_decay=decay),
            "gradient_normalization": ClipL2(5.0),
            "seed": self._seed(),
            "dtype": x.dtype.name,
        }
        run = {"epochs": epochs, "batch_size": size, "progress": bool(self.verbose)}
        return options, run

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _checked(self, X: Any, **checks: Any) -> Any:
        """Rows to predict."""
        check_is_fitted(self, "network_")
        return validate_data(self, X, reset=False, dtype=FLOATS, **checks)


def widths(hidden: Any) -> tuple[Any, ...]:
    """A lone width or layer stands for a sequence of one."""
    return tuple(hidden) if np.iterable(hidden) else (hidden,)


def mean_and_std(values: Any, weights: Any = None) -> tuple[Any, Any]:
    """Of each column. A constant one has that value as its mean, and a deviation of 1."""
    if sparse.issparse(values):
        columns, step = values.tocsc(), max(1, _DENSE_AT_ONCE // values.shape[0])
        starts = range(0, values.shape[1], step)
        parts = [mean_and_std(columns[:, at : at + step].toarray("C"), weights) for at in starts]
        means, deviations = map(np.concatenate, zip(*parts, strict=True))
        return means, deviations
    values = np.asarray(values, np.float64)
    mean = np.average(values, axis=0, weights=weights)
    std = np.sqrt(np.average((values - mean) ** 2, axis=0, weights=weights))
    varies = np.ptp(values, axis=0) > 0
    return np.where(varies, mean, values[0]), np.where(varies, std, 1.0)
