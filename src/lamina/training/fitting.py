"""From the arguments of `fit` and `pretrain` to runs of the loop."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from lamina.classes import weights_by_index
from lamina.data.augmentation import Augmented
from lamina.data.batch import Batch
from lamina.data.conversion import is_path, is_sparse
from lamina.data.dataset import Dataset
from lamina.data.examples import Examples
from lamina.data.loading import batch_of
from lamina.data.texts.pairs import Pairs
from lamina.errors import ConfigError, DataError, ShapeError
from lamina.execution import scoring
from lamina.execution.batching import dataset_of
from lamina.execution.feed import Feed, Field, feed_of, prepared
from lamina.execution.tasks import Gradients, UnsupervisedScore
from lamina.execution.updates.notices import Notices
from lamina.execution.updates.trainer import SUPERVISED
from lamina.network.network import Network
from lamina.network.scaling import fitted
from lamina.training.history import History
from lamina.training.listeners.base import Logs, Model
from lamina.training.loop import Loop
from lamina.training.options import Fit
from lamina.training.preflight import check_data
from lamina.training.steppers import Stepper, Workload, local_stepper
from lamina.training.trunk import behind_trunk


def fit(
    net: Model,
    network: Network,
    batch: Batch,
    options: Fit,
    saved: Any,
    stepper_for: Callable[[Workload], Stepper] = local_stepper,
) -> History:
    """`saved` is the snapshot of a run to go on from, or None."""
    data, held_out = _datasets(network, batch, options, labelled=True)
    extra = _class_weights(network, options.class_weight, data)
    cached = cached_held_out = None
    if stepper_for is local_stepper and options.epochs > 1:
        cached, cached_held_out = behind_trunk(network, data), behind_trunk(network, held_out)
    stepper = stepper_for(Workload(network, SUPERVISED, data, options, extra, cached))

    titles: dict[str, str] = {}

    def validate(data: Dataset) -> Logs:
        found = stepper.evaluate(cached_held_out or data)
        by_prefix = (
            {f"{k}_": v for k, v in found.items()} if isinstance(found, dict) else {"": found}
        )
        logs = {"val_loss": sum(one.loss for one in by_prefix.values())}
        for prefix, one in by_prefix.items():
            scores = one.scores() if one.count else {}
            logs |= {f"val_{prefix}{name}": value for name, value in scores.items()}
            titles.update({f"val_{prefix}{n}": f"val_{prefix}{one.title_of(n)}" for n in scores})
        return logs

    if saved and saved["settings"]["layer"] is not None:
        saved = None  # A checkpoint of pretraining: this run starts from its weights.
    history = Loop(net, stepper, held_out, validate).run(saved)
    history.titles = titles
    return history


def pretrain(net: Model, network: Network, batch: Batch, options: Fit, saved: Any) -> History:
    """Each layer in turn, for all the epochs. The history holds their epochs end to end."""
    names = network.blueprint.pretrainable
    if not names:
        raise ConfigError("No layer can be pretrained. lm.VAE and lm.AutoEncoder can.")
    data, held_out = _datasets(network, batch, options, labelled=False)
    if saved:
        if saved["settings"]["layer"] not in names:
            raise ConfigError(
                "The checkpoint is of a run of fit, not of pretrain. Resume with fit."
            )
        names = names[names.index(saved["settings"]["layer"]) :]
    history = History()
    for name in names:
        node = network.blueprint.by_name[name]
        if network.blueprint.is_frozen(node):
            Notices(network).trained_directly(node)
            continue

        def validate(data: Dataset, name: str = name) -> Logs:
            return {"val_loss": scoring.mean_loss(network, UnsupervisedScore(name), Batch(data))}

        stepper = local_stepper(
            Workload(network, Gradients("unsupervised", name), data, options, {})
        )
        loop = Loop(net, stepper, held_out, validate, history, last=name == names[-1])
        history, saved = loop.run(saved), None
        if loop.at.step:
            break  # A stop in mid-epoch ends the whole run, and not just this layer's.
    return history


def _datasets(
    network: Network, batch: Batch, options: Fit, labelled: bool
) -> tuple[Dataset, Dataset | None]:
    """The training and validation data. The first gives the network its schema and normalizer."""
    if isinstance(varied := batch.x, Augmented):
        # Splitting, checking and scaling go by the examples as they are.
        data, plain = _datasets(network, replace(batch, x=varied.inner), options, labelled)
        return varied.applied_to(data), plain
    data, given = dataset_of(network, batch, labelled, learning=True), options.validation
    held_out: Dataset | None = None
    if isinstance(given, Real):
        if not isinstance(data, Examples | Pairs) or not 0 < float(given) < 1:
            raise ConfigError(
                f"validation={given} must be a share between 0 and 1, of data that is not a "
                "stream. Otherwise give validation data, such as (x, y)."
            )
        data, held_out = data.split(float(given), network.blueprint.seed % 2**63)
    schema, normalizer = network.schema, network.blueprint.options.normalizer
    try:
        if data.schema is not None and (schema is None or (labelled and schema.classes is None)):
            network.schema = data.schema
        if held_out is None and given is not None:
            held_out = _validation_data(network, _as_batch(given, labelled), labelled)
        if normalizer is not None and not normalizer.is_fitted:
            network.set_normalizer(fitted(normalizer, network.blueprint, data))
            if isinstance(data, Examples):
                # It was not rounded for the normalizer's sake, and now it is known if it may be.
                data = dataset_of(network, Batch(data), labelled)
        check_data(network, data, labelled)
        if held_out is not None:
            check_data(network, held_out, labelled, "In the validation data: ")
    except Exception:
        network.schema = schema
        if network.blueprint.options.normalizer is not normalizer:
            network.set_normalizer(normalizer)
        raise
    return data, held_out


def _validation_data(network: Network, batch: Batch, labelled: bool) -> Dataset:
    try:
        return dataset_of(network, batch, labelled)
    except (DataError, ShapeError) as error:
        error.args = (f"In the validation data: {error}",)
        raise


def _as_batch(given: Any, labelled: bool) -> Batch:
    # Without labels, a list is one of examples or series.
    several = isinstance(given, tuple) or (labelled and isinstance(given, list))
    if several and len(given) in (2, 3) and not _holds_batches(given):
        return batch_of(given)
    if labelled and (isinstance(given, np.ndarray) or is_sparse(given)):
        raise DataError("validation needs labels too: give (x, y).")
    if isinstance(given, tuple) and not _holds_batches(given):
        raise DataError(
            f"validation must be (x, y) or (x, y, weights), not a tuple of {len(given)}. "
            "For masks, give an lm.Batch."
        )
    return Batch(given)


def _holds_batches(given: Sequence[Any]) -> bool:
    """Whether these are batches or paths, rather than the arrays of one batch."""
    return all(isinstance(one, Batch) or (is_path(one) and type(given) is list) for one in given)


def _class_weights(network: Network, given: Any, data: Dataset) -> Feed:
    if given is None:
        return {}
    blueprint = network.blueprint
    heads = [name for name, head in blueprint.heads.items() if head.kind != "values"]
    if len(heads) != 1:
        raise ConfigError("class_weight needs one output that has classes. Use sample_weight.")
    count = max(2, blueprint.shapes[heads[0]][-1])
    if isinstance(given, str):
        while isinstance(data, Augmented):
            data = data.inner
        if given != "balanced" or not isinstance(data, Examples):
            raise ConfigError(
                "class_weight must be weights or, unless the data is a stream, 'balanced'."
            )
        one_each = len(blueprint.heads) == len(blueprint.shapes[heads[0]]) == 1
        given = data.class_weights() if one_each else _balanced(network, heads[0], data)
    if isinstance(given, Mapping):
        given = weights_by_index(given, count, network.schema.classes if network.schema else None)
    weights = prepared(given, network.dtype, "class_weight")
    if weights.shape != (count,) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise DataError(f"class_weight needs a weight of at least 0 for each of {count} classes.")
    return {Field("class_weight", heads[0]): weights}


def _balanced(network: Network, name: str, data: Examples) -> np.ndarray:
    """Weights under which each class of an output counts the same, over its steps or pixels."""
    blueprint = network.blueprint
    shape = blueprint.shapes[name]
    sizes = np.zeros(max(2, shape[-1]))
    for batch in data.batches():
        feed = feed_of(blueprint, batch, labelled=True)
        if (y := feed.get(Field("classes", name))) is None:
            y = shape.to_inside(feed[Field("y", name)])
            y = y.argmax(axis=-1) if shape[-1] > 1 else y[..., 0] > 0.5
        masks = [one for field, one in feed.items() if field[:2] == ("label_mask", name)]
        masks = masks or [one for field, one in feed.items() if field.role == "mask"]
        for mask in masks[:1]:
            if mask.shape == y.shape[: mask.ndim]:
                y = y[mask != 0]
        # An unknown label is reported with its place when its batch is used.
        y = y[(y >= 0) & (y < len(sizes))]
        sizes += np.bincount(y.astype(np.int64), minlength=len(sizes))
    return np.where(sizes > 0, sizes.sum() / np.maximum(np.count_nonzero(sizes) * sizes, 1), 1)
