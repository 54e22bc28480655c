"""The classifier and the regressor."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from lamina.data.normalizers import Normalizer, Standardize
from lamina.data.schema import ClassNames
from lamina.errors import DataError
from lamina.layers.dense import Dense
from lamina.layers.dropout import Dropout
from lamina.layers.output import Output, dense_activation
from lamina.model import Sequential
from lamina.nn.losses import Loss
from lamina.sklearn.base import FLOATS, NetworkEstimator, mean_and_std, widths
from lamina.sklearn.weighting import canonical, checked_weights


@dataclass(kw_only=True, repr=False, eq=False)
class _Supervised(NetworkEstimator):
    """A chain of layers on standardised columns.

    Args:
        hidden: The width of each hidden layer. A Lamina layer among them is used as it is.
        dropout: The share of units dropped after each layer that is given as a width.
    """

    hidden: Any = (64, 64)
    dropout: float = 0.0

    def _train(self, x: Any, y: Any, weights: Any, output: Output, scale_labels: bool) -> Self:
        x, y, weights = canonical(x, y, weights)
        statistics: dict[str, Any] = {}
        for prefix, values in ({"": x, "label_": y} if scale_labels else {"": x}).items():
            mean, std = mean_and_std(values, weights)
            statistics |= {f"{prefix}mean": mean.tolist(), f"{prefix}std": std.tolist()}
        options, run = self._plan(x)
        normalizer: Normalizer = Standardize(labels=scale_labels, **statistics)
        if Loss.of(output.loss).relative:
            normalizer = normalizer.with_unshifted_labels()
        network = Sequential(
            [*self._layers(), output], x.shape[1], normalizer=normalizer, **options
        )
        uniform = np.ptp(weights) == 0
        self.history_ = network.fit(x, y, sample_weight=None if uniform else weights, **run)
        self.network_ = network
        return self

    def _layers(self) -> list[Any]:
        layers: list[Any] = []
        for one in widths(self.hidden):
            if isinstance(one, Real):
                layers.append(Dense(one, activation=self.activation))  # type: ignore[arg-type]
                layers += [Dropout(self.dropout)] if self.dropout else []
            else:
                layers.append(one)
        return layers

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@dataclass(kw_only=True, repr=False, eq=False)
class Classifier(ClassifierMixin, _Supervised):  # type: ignore[misc]
    """A network that predicts one of several classes. The columns need no scaling.

    Args:
        hidden: The width of each hidden layer. A Lamina layer among them is used as it is.
        class_weight: A dict by class, or "balanced".

    Attributes:
        classes_: The classes, in the order of `predict_proba`'s columns.
        network_: The trained `lm.Sequential`. It takes unscaled rows, and knows the classes.

    Example:
        >>> model = lm.sklearn.Classifier(random_state=0).fit([[0], [1], [8], [9]], [3, 3, 7, 7])
        >>> model.predict([[0.5], [8.5]]).tolist()
        [3, 7]
    """

    class_weight: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train a new network."""
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=FLOATS)
        check_classification_targets(y)
        self.classes_, indices = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise DataError("y holds one class only. A classifier needs at least two.")
        weights = checked_weights(sample_weight, X.shape[0])
        if self.class_weight is not None:
            weights = checked_weights(
                weights * compute_sample_weight(self.class_weight, y), X.shape[0]
            )
        output = Output(len(self.classes_), loss="cross_entropy")
        self._train(X, indices, weights, output, scale_labels=False)
        self.network_.schema = ClassNames(classes=tuple(map(str, self.classes_)))
        return self

    def predict_proba(self, X: Any) -> Any:
        """The probability of each class, for each row."""
        X = self._checked(X, accept_sparse="csr")
        return self.network_.predict(X)

    def predict(self, X: Any) -> Any:
        """The most probable class of each row."""
        indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[indices]


@dataclass(kw_only=True, repr=False, eq=False)
class Regressor(RegressorMixin, _Supervised):  # type: ignore[misc]
    """A network that predicts one or several numbers. Neither they nor the columns need scaling.

    Args:
        hidden: The width of each hidden layer. A Lamina layer among them is used as it is.
        loss: Any of Lamina's losses. It sees standardised targets, which for "poisson", "msle" and
            "mape" are divided by their size and not shifted.

    Attributes:
        network_: The trained `lm.Sequential`. It takes unscaled rows, and gives unscaled targets.

    Example:
        >>> x = np.linspace(0, 1, 50).reshape(-1, 1)
        >>> model = lm.sklearn.Regressor(random_state=0).fit(x, 100 * x[:, 0])
        >>> model.score(x, 100 * x[:, 0]) > 0.99
        True
    """

    loss: Any = "mse"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train a new network."""
        X, y = validate_data(
            self, X, y, accept_sparse="csr", dtype=FLOATS, multi_output=True, y_numeric=True
        )
        self._flat, y = y.ndim == 1, np.asarray(y, np.float64).reshape(X.shape[0], -1)
        activation = dense_activation(None, Loss.of(self.loss)) or "identity"
        output = Output(y.shape[1], activation=activation, loss=self.loss)
        return self._train(
            X, y, checked_weights(sample_weight, X.shape[0]), output, scale_labels=True
        )

    def predict(self, X: Any) -> Any:
        """The targets of each row, with as many axes as `y` had."""
        X = self._checked(X, accept_sparse="csr")
        predicted = self.network_.predict(X)
        return predicted[:, 0] if self._flat else predicted

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
