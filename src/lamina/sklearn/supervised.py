"""The classifier and the regressor."""

from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from lamina.data import Examples
from lamina.data.batch import Batch
from lamina.data.conversion import is_frame
from lamina.data.normalizers import Normalizer, Standardize
from lamina.data.schema import ClassNames
from lamina.errors import DataError
from lamina.layers.dense import Dense
from lamina.layers.dropout import Dropout
from lamina.layers.output import Output, dense_activation
from lamina.model import Graph, Sequential
from lamina.nn.losses import Loss
from lamina.recipes.tables.ensemble import Choices, fit_ensemble
from lamina.sklearn.base import FLOATS, NetworkEstimator, mean_and_std, widths
from lamina.sklearn.columns import features, is_mixed_frame, learn_columns
from lamina.sklearn.weighting import canonical, checked_weights
from lamina.validation import Count, NonNegative, Positive, ShareBelowOne, validate

# A larger or wider sparse matrix is never made dense, and gets one network of these widths.
_MOST_DENSE_CELLS, _MOST_DENSE_COLUMNS, _HIDDEN = 1 << 24, 2000, (64, 64)
_NUMBERS = {"accept_sparse": "csr", "dtype": FLOATS, "ensure_all_finite": "allow-nan"}
_CHOICES: dict[str, Any] = {
    "epochs": Count,
    "batch_size": Count,
    "learning_rate": Positive,
    "weight_decay": NonNegative,
    "dropout": ShareBelowOne,
}


@dataclass(kw_only=True, repr=False, eq=False)
class _Supervised(NetworkEstimator):
    """The default model for tables or, with `hidden`, one chain of layers.

    Args:
        hidden: The width of each hidden layer. A Lamina layer among them is used as it is.
        dropout: The share of units dropped after each layer that is given as a width.
    """

    batch_size: int | None = None
    learning_rate: float | None = None
    hidden: Any = None
    dropout: float | None = None

    _columns = None  # Their `TableSchema`, once fitted.
    _reads_frames = False

    def _validated(self, X: Any, y: Any, **checks: Any) -> tuple[Any, Any]:
        """A mixed frame stays as it is, for the reader of tables."""
        self._reads_frames = is_mixed_frame(X)
        if not self._reads_frames:
            X, y = validate_data(self, X, y, **_NUMBERS, **checks)
            rows, columns = X.shape
            small = rows * columns <= _MOST_DENSE_CELLS and columns <= _MOST_DENSE_COLUMNS
            return X.toarray() if sparse.issparse(X) and small else X, y
        y = validate_data(self, y=y, **checks)
        validate_data(self, X, skip_check_array=True)
        check_consistent_length(X, y)
        return X, y

    def _train(self, X: Any, y: Any, weights: Any, output: Output, by_class: Any = None) -> Self:
        """`by_class` is the weight of each class, and `None` for quantities."""
        usual_loss = by_class is not None or output.loss == Loss.of("mse")
        ensemble = self.hidden is None and usual_loss and not sparse.issparse(X)
        self._columns = learn_columns(X, weights, embed=ensemble)
        x = features(X, self._columns)
        if ensemble:
            self._train_ensemble(*canonical(x, y, weights, for_folds=True), by_class)
        else:
            weights = (
                weights if by_class is None else checked_weights(weights * by_class[y], len(y))
            )
            self._train_chain(*canonical(x, y, weights), output, scale_labels=by_class is None)
        self.network_.schema = self._columns if self._reads_frames else None
        return self

    def _train_ensemble(self, x: Any, y: Any, weights: Any, by_class: Any) -> None:
        given = {
            name: validate(annotation, value, name)
            for name, annotation in _CHOICES.items()
            if (value := getattr(self, name)) is not None
        }
        choices = Choices(self._seed(), activation=self.activation, dtype=x.dtype.name, **given)
        classes = None if by_class is None else len(by_class)
        batch = Batch(x, y, weight=weights * by_class[y] if classes else weights)
        fit = partial(Graph.fit, progress=bool(self.verbose))
        fitted = fit_ensemble(Examples(batch, self._columns), classes, choices, fit)
        self.network_, self.history_ = fitted.net, fitted.history

    def _train_chain(
        self, x: Any, y: Any, weights: Any, output: Output, scale_labels: bool
    ) -> None:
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

    def _predicted(self, X: Any) -> Any:
        check_is_fitted(self, "network_")
        if self._reads_frames:
            if not is_frame(X):
                raise DataError("This estimator was fitted to a frame with text. Give it a frame.")
            validate_data(self, X, reset=False, skip_check_array=True)
        else:
            X = validate_data(self, X, reset=False, **_NUMBERS)
        return self.network_.predict(features(X, self._columns))

    def _layers(self) -> list[Any]:
        layers: list[Any] = []
        for one in widths(_HIDDEN if self.hidden is None else self.hidden):
            if isinstance(one, Real):
                layers.append(Dense(one, activation=self.activation))  # type: ignore[arg-type]
                layers += [Dropout(self.dropout)] if self.dropout else []
            else:
                layers.append(one)
        return layers

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


@dataclass(kw_only=True, repr=False, eq=False)
class Classifier(ClassifierMixin, _Supervised):  # type: ignore[misc]
    """Predicts one of several classes, from numbers or from a frame with text, dates and gaps.

    Args:
        hidden: For one network in place of the default ensemble, the width of each hidden layer.
            A Lamina layer among them is used as it is.
        class_weight: A dict by class, or "balanced".

    Attributes:
        classes_: The classes, in the order of `predict_proba`'s columns.
        network_: The trained `lm.Graph`. It takes unscaled rows, and knows the classes.

    Example:
        >>> x, y = np.arange(20).reshape(-1, 1), [3] * 10 + [7] * 10
        >>> lm.sklearn.Classifier(random_state=0).fit(x, y).predict([[0.5], [18.5]]).tolist()
        [3, 7]
    """

    class_weight: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train a new network."""
        X, y = self._validated(X, y)
        check_classification_targets(y)
        self.classes_, indices = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise DataError("y holds one class only. A classifier needs at least two.")
        weights = checked_weights(sample_weight, X.shape[0])
        by_class = np.ones(len(self.classes_))
        if self.class_weight is not None:
            by_class[indices] = compute_sample_weight(self.class_weight, y)
        output = Output(len(self.classes_), loss="cross_entropy")
        self._train(X, indices, weights, output, by_class)
        schema = self.network_.schema or ClassNames()
        self.network_.schema = schema.with_fields(classes=tuple(map(str, self.classes_)))
        return self

    def predict_proba(self, X: Any) -> Any:
        """The probability of each class, for each row."""
        return self._predicted(X)

    def predict(self, X: Any) -> Any:
        """The most probable class of each row."""
        indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[indices]


@dataclass(kw_only=True, repr=False, eq=False)
class Regressor(RegressorMixin, _Supervised):  # type: ignore[misc]
    """Predicts one or several numbers, from numbers or from a frame with text, dates and gaps.

    Args:
        hidden: For one network in place of the default ensemble, the width of each hidden layer.
            A Lamina layer among them is used as it is.
        loss: Any of Lamina's losses. It sees standardised targets, which for "poisson", "msle" and
            "mape" are divided by their size and not shifted.

    Attributes:
        network_: The trained `lm.Graph`. It takes unscaled rows, and gives unscaled targets.

    Example:
        >>> x = np.linspace(0, 1, 50).reshape(-1, 1)
        >>> model = lm.sklearn.Regressor(random_state=0).fit(x, 100 * x[:, 0])
        >>> model.score(x, 100 * x[:, 0]) > 0.99
        True
    """

    loss: Any = "mse"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train a new network."""
        X, y = self._validated(X, y, multi_output=True, y_numeric=True)
        self._flat, y = y.ndim == 1, np.asarray(y, np.float64).reshape(X.shape[0], -1)
        activation = dense_activation(None, Loss.of(self.loss)) or "identity"
        output = Output(y.shape[1], activation=activation, loss=self.loss)
        return self._train(X, y, checked_weights(sample_weight, X.shape[0]), output)

    def predict(self, X: Any) -> Any:
        """The targets of each row, with as many axes as `y` had."""
        predicted = self._predicted(X)
        return predicted[:, 0] if self._flat else predicted

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
