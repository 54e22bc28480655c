"""Normalizers: scalings of each feature that are fitted to data and saved with the model."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from lamina.data.loading import as_dataset
from lamina.data.moments import Moments
from lamina.errors import ConfigError, DataError, suggest
from lamina.parts import Part
from lamina.validation import Positive

Statistic = tuple[float, ...] | None
# By the name of an input or output; a lone array goes under "".
Gathered = dict[str, Moments]

FITTING_BATCH = 128


@dataclass(frozen=True, eq=False)
class Scaling:
    """`(x - subtract) * multiply + add`, with one value, or one per feature, in each array."""

    subtract: np.ndarray
    multiply: np.ndarray
    add: np.ndarray

    @classmethod
    def onto(cls, start: Any, width: Any, low: float = 0.0, high: float = 1.0) -> Self:
        """Map `start` to `low` and `start + width` to `high`. A constant is only shifted."""
        start, width = np.atleast_1d(np.asarray(start, float), np.asarray(width, float))
        return cls(start, (high - low) / np.where(width == 0, 1.0, width), np.array([low], float))

    def apply(self, x: Any) -> np.ndarray:
        """Scale an array whose last axis holds the features."""
        return np.asarray((x - self.subtract) * self.multiply + self.add)

    def revert(self, x: Any) -> np.ndarray:
        """Undo `apply`."""
        return np.asarray((x - self.add) / self.multiply + self.subtract)


class Normalizer(Part, family="normalizer"):
    """Scales a network's inputs, and perhaps its labels. `fit` fits one that is not fitted yet."""

    @property
    def is_fitted(self) -> bool:
        """Whether it has all the statistics that it needs."""
        return True

    def input_scaling(self, name: str = "", index: int = 0) -> Scaling | None:
        """The scaling of the input with this name and position, if it is scaled."""
        raise NotImplementedError

    def label_scaling(self, name: str = "", index: int = 0) -> Scaling | None:
        """The scaling of the labels of the output with this name and position, if any."""
        return None

    def fitted(
        self,
        x: Any,
        y: Any = None,
        mask: Any = None,
        *,
        label_mask: Any = None,
        channels_first: bool = False,
    ) -> "Normalizer":
        """A copy with the statistics of the data, which is anything that `fit` takes.

        The data is read once, a batch at a time, and masked steps are left out. Where it has
        several inputs or outputs, the result is a `MultiNormalizer` with one copy for each.
        """
        inputs: Gathered = {}
        labels: Gathered = {}
        dataset = as_dataset(x, y, mask, label_mask, channels_first=channels_first)
        for batch in dataset.batches(FITTING_BATCH):
            _gather(inputs, "x", batch.x, batch.mask, channels_first)
            if batch.y is not None and self._scales_labels():
                masks = batch.label_mask
                if masks is None and isinstance(batch.y, np.ndarray) and batch.y.ndim > 2:
                    masks = batch.mask
                _gather(labels, "y", batch.y, masks, channels_first)
        if not inputs or not all(np.all(one.count) for one in [*inputs.values(), *labels.values()]):
            raise DataError("The normalizer cannot be fitted: there are no unmasked examples.")
        if self._scales_labels() and not labels:
            raise DataError("This normalizer scales labels, so it needs them to be fitted.")
        return self._fitted_to(inputs, labels)

    def with_unshifted_labels(self, name: str = "", index: int = 0) -> "Normalizer":
        """A fitted normalizer that only divides that output's labels, as relative losses need."""
        return self._unshifted("label_")

    def _unshifted(self, prefix: str) -> "Normalizer":
        return self

    def _scales_labels(self) -> bool:
        return False

    def _fitted_to(self, inputs: Gathered, labels: Gathered) -> "Normalizer":
        return self


class _FeatureNormalizer(Normalizer, abstract=True):
    """Holds two statistics of each input feature, and the same of the labels."""

    _: KW_ONLY
    labels: bool = False

    def _statistics(self, moments: Moments) -> dict[str, np.ndarray]:
        raise NotImplementedError

    def _scaling(self, prefix: str) -> Scaling | None:
        raise NotImplementedError

    @property
    def is_fitted(self) -> bool:
        wanted = ("", "label_") if self.labels else ("",)
        return all(self._scaling(prefix) is not None for prefix in wanted)

    def input_scaling(self, name: str = "", index: int = 0) -> Scaling | None:
        return self._scaling("")

    def label_scaling(self, name: str = "", index: int = 0) -> Scaling | None:
        return self._scaling("label_") if self.labels else None

    def _pair(self, first: str, second: str) -> tuple[np.ndarray, np.ndarray] | None:
        """Two statistics that go together, or `None` before they are fitted."""
        a, b = getattr(self, first), getattr(self, second)
        if a is None and b is None:
            return None
        if a is None or b is None or len(a) != len(b):
            raise ConfigError(
                f"{type(self).__name__}: {first} and {second} need one value per feature each."
            )
        return np.array(a), np.array(b)

    def check(self) -> None:
        self._scaling("")
        if self._scaling("label_") is not None and not self.labels:
            raise ConfigError(f"{type(self).__name__}: label statistics need labels=True.")

    def _scales_labels(self) -> bool:
        return self.labels

    def _fitted_to(self, inputs: Gathered, labels: Gathered) -> Normalizer:
        if len(inputs) > 1 or len(labels) > 1:
            given = self.given().items()
            single = type(self)(**{k: v for k, v in given if not k.startswith("label")})
            each = MultiNormalizer(dict.fromkeys(inputs, single), dict.fromkeys(labels, single))
            return each._fitted_to(inputs, labels)
        return self.with_fields(
            **{
                prefix + name: tuple(values.tolist())
                for prefix, gathered in (("", inputs), ("label_", labels))
                for moments in gathered.values()
                for name, values in self._statistics(moments).items()
            }
        )


class Standardize(_FeatureNormalizer):
    """`(x - mean) / std` for each feature, with the population standard deviation.

    A constant feature is only shifted, as in scikit-learn. DL4J divides it by 1e-5, which blows
    up any other value that it takes later.

    Attributes:
        labels: Whether labels are scaled too, and outputs scaled back, as suits regression.

    Example:
        >>> lm.Standardize().fitted([[1.0], [5.0]]).std
        (2.0,)
    """

    _: KW_ONLY
    mean: Statistic = None
    std: Statistic = None
    label_mean: Statistic = None
    label_std: Statistic = None

    def _statistics(self, moments: Moments) -> dict[str, np.ndarray]:
        return {"mean": moments.center, "std": np.where(moments.std == 0, 1.0, moments.std)}

    def _scaling(self, prefix: str) -> Scaling | None:
        pair = self._pair(f"{prefix}mean", f"{prefix}std")
        return None if pair is None else Scaling.onto(*pair)

    def _unshifted(self, prefix: str) -> Normalizer:
        if (pair := self._pair(f"{prefix}mean", f"{prefix}std")) is None:
            return self
        sizes = np.hypot(*pair).tolist()
        return self.with_fields(**{f"{prefix}mean": [0.0] * len(sizes), f"{prefix}std": sizes})


class MinMax(_FeatureNormalizer):
    """`(x - min) / (max - min) * (high - low) + low` for each feature, without clipping.

    Attributes:
        labels: Whether labels are scaled too, and outputs scaled back, as suits regression.

    Example:
        >>> scaler = lm.MinMax(-1, 1).fitted([[10.0], [30.0]])
        >>> scaler.input_scaling().apply(np.array([[25.0]])).tolist()
        [[0.5]]
    """

    low: float = 0.0
    high: float = 1.0
    _: KW_ONLY
    min: Statistic = None
    max: Statistic = None
    label_min: Statistic = None
    label_max: Statistic = None

    def check(self) -> None:
        _check_range(self, self.low, self.high)
        super().check()

    def _statistics(self, moments: Moments) -> dict[str, np.ndarray]:
        constant = moments.low == moments.high
        return {"min": moments.low, "max": moments.high + constant}

    def _scaling(self, prefix: str) -> Scaling | None:
        pair = self._pair(f"{prefix}min", f"{prefix}max")
        if pair is None:
            return None
        return Scaling.onto(pair[0], pair[1] - pair[0], self.low, self.high)

    def _unshifted(self, prefix: str) -> Normalizer:
        if (pair := self._pair(f"{prefix}min", f"{prefix}max")) is None:
            return self
        sizes = np.abs(pair).max(axis=0).tolist()
        return self.with_fields(**{f"{prefix}min": [0.0] * len(sizes), f"{prefix}max": sizes})


class ImageScaler(Normalizer):
    """`x / max_pixel * (high - low) + low`. It needs no fitting."""

    low: float = 0.0
    high: float = 1.0
    max_pixel: Positive = 255.0

    def check(self) -> None:
        _check_range(self, self.low, self.high)

    def input_scaling(self, name: str = "", index: int = 0) -> Scaling:
        return Scaling.onto(0.0, self.max_pixel, self.low, self.high)


Several = dict[str, Normalizer | None] | tuple[Normalizer | None, ...]


class MultiNormalizer(Normalizer):
    """A normalizer for each input and output of a graph, by name or in order.

    One that is `None` or left out is not scaled. A member of `outputs` takes that output's labels
    as its own input, so it does not set `labels=True`.
    """

    inputs: Several = ()
    outputs: Several = ()

    @property
    def is_fitted(self) -> bool:
        members = [*_keyed(self.inputs).values(), *_keyed(self.outputs).values()]
        return all(member.is_fitted for member in members if member is not None)

    def input_scaling(self, name: str = "", index: int = 0) -> Scaling | None:
        return _scaling_of(self.inputs, name, index)

    def label_scaling(self, name: str = "", index: int = 0) -> Scaling | None:
        return _scaling_of(self.outputs, name, index)

    def with_unshifted_labels(self, name: str = "", index: int = 0) -> Normalizer:
        by_name, members = isinstance(self.outputs, dict), dict(_keyed(self.outputs))
        if member := members.get(key := name if by_name else index):
            members[key] = member._unshifted("")
        return self.with_fields(outputs=members if by_name else tuple(members.values()))

    def _scales_labels(self) -> bool:
        return any(member is not None for member in _keyed(self.outputs).values())

    def _fitted_to(self, inputs: Gathered, labels: Gathered) -> Normalizer:
        return MultiNormalizer(_fit_each(self.inputs, inputs), _fit_each(self.outputs, labels))


def _keyed(members: Several) -> Mapping[Any, Normalizer | None]:
    return members if isinstance(members, dict) else dict(enumerate(members))


def _scaling_of(members: Several, name: str, index: int) -> Scaling | None:
    member = _keyed(members).get(name if isinstance(members, dict) else index)
    return None if member is None else member.input_scaling()


def _fit_each(members: Several, gathered: Gathered) -> Several:
    keyed = _keyed(members)
    lookup: dict[Any, Moments] = {**gathered, **dict(enumerate(gathered.values()))}
    if "" in gathered and len(keyed) == 1:
        lookup = dict.fromkeys(keyed, gathered[""])
    fitted = dict(keyed)
    for key, member in keyed.items():
        if member is None:
            continue
        if key not in lookup:
            raise ConfigError(
                f"MultiNormalizer: the data has no array {key!r}. {suggest(key, gathered)}"
            )
        fitted[key] = member._fitted_to({"": lookup[key]}, {})
    if isinstance(members, dict) and list(fitted) != [""]:
        return fitted
    return tuple(fitted.values())


def _gather(into: Gathered, field: str, arrays: Any, masks: Any, channels_first: bool) -> None:
    for name, array in arrays.items() if isinstance(arrays, dict) else [("", arrays)]:
        mask = masks.get(name) if isinstance(masks, dict) else masks
        if isinstance(arrays, dict) and not isinstance(masks, dict) and array.ndim < 3:
            mask = None  # One mask for several arrays speaks of those that are series.
        moments = into.setdefault(name, Moments(f"{field}[{name!r}]" if name else field))
        moments.add(array, mask, channels_first)


def _check_range(normalizer: Normalizer, low: float, high: float) -> None:
    if low >= high:
        raise ConfigError(f"{type(normalizer).__name__}: low ({low}) must be below high ({high}).")
