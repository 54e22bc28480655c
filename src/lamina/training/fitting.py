"""From the arguments of `fit` and `pretrain` to runs of the loop."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from lamina.data.batch import Batch
from lamina.data.dataset import Dataset
from lamina.data.examples import Examples
from lamina.errors import ConfigError, DataError, suggest
from lamina.execution import scoring
from lamina.execution.batching import dataset_of
from lamina.execution.feed import Feed, Field, prepared
from lamina.execution.tasks import Gradients, UnsupervisedScore
from lamina.execution.updates.notices import Notices
from lamina.network.network import Network
from lamina.training.history import History
from lamina.training.listeners.base import Logs, Model
from lamina.training.loop import Loop
from lamina.training.options import Fit
from lamina.training.preflight import check_data
from lamina.training.steppers import Stepper, Workload, local_stepper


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
    stepper = stepper_for(Workload(network, Gradients(), data, options, extra))

    def validate(data: Dataset) -> Logs:
        found = stepper.evaluate(data)
        by_prefix = (
            {f"{k}_": v for k, v in found.items()} if isinstance(found, dict) else {"": found}
        )
        logs = {"val_loss": sum(one.loss for one in by_prefix.values())}
        for prefix, one in by_prefix.items():
            scores = one.scores() if one.count else {}
            logs |= {f"val_{prefix}{name}": value for name, value in scores.items()}
        return logs

    if saved and saved["settings"]["layer"] is not None:
        saved = None  # A checkpoint of pretraining: this run starts from its weights.
    return Loop(net, stepper, held_out, validate).run(saved)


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
    data, given = dataset_of(network, batch, labelled), options.validation
    held_out: Dataset | None = None
    if isinstance(given, Real):
        if not isinstance(data, Examples) or not 0 < float(given) < 1:
            raise ConfigError(
                f"validation={given} must be a share between 0 and 1, of data that is no stream "
                "and not augmented. Otherwise give validation data, such as (x, y)."
            )
        data, held_out = data.split(float(given), network.blueprint.seed % 2**63)
    schema, normalizer = network.schema, network.blueprint.options.normalizer
    try:
        if data.schema is not None and (schema is None or (labelled and schema.classes is None)):
            network.schema = data.schema
        if held_out is None and given is not None:
            held_out = dataset_of(network, _as_batch(given, labelled), labelled)
        if normalizer is not None and not normalizer.is_fitted:
            first = any(given.shape.channels_first for given in network.blueprint.inputs.values())
            network.set_normalizer(normalizer.fitted(data, channels_first=first))
        check_data(network, data, labelled)
        if held_out is not None:
            check_data(network, held_out, labelled, "In the validation data: ")
    except Exception:
        network.schema = schema
        if network.blueprint.options.normalizer is not normalizer:
            network.set_normalizer(normalizer)
        raise
    return data, held_out


def _as_batch(given: Any, labelled: bool) -> Batch:
    if isinstance(given, tuple) and len(given) == 2 and not isinstance(given[0], Batch):
        return Batch(*given)
    if labelled and isinstance(given, np.ndarray):
        raise DataError("validation needs labels too: give (x, y).")
    return Batch(given)


def _class_weights(network: Network, given: Any, data: Dataset) -> Feed:
    if given is None:
        return {}
    blueprint = network.blueprint
    heads = [name for name, head in blueprint.heads.items() if head.kind != "values"]
    if len(heads) != 1:
        raise ConfigError("class_weight needs one output that has classes. Use sample_weight.")
    count = max(2, blueprint.shapes[heads[0]][-1])
    if isinstance(given, str):
        if given != "balanced" or not isinstance(data, Examples):
            raise ConfigError(
                "class_weight must be weights or, unless the data is a stream or augmented, "
                "'balanced'."
            )
        given = data.class_weights()
    if isinstance(given, Mapping):
        given = _by_index(given, count, network.schema.classes if network.schema else None)
    weights = prepared(given, network.dtype, "class_weight")
    if weights.shape != (count,) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise DataError(f"class_weight needs a weight of at least 0 for each of {count} classes.")
    return {Field("class_weight", heads[0]): weights}


def _by_index(given: Mapping[Any, float], count: int, names: Sequence[str] | None) -> list[float]:
    index: dict[Any, int] = {i: i for i in range(count)} | {n: i for i, n in enumerate(names or ())}
    weights = [1.0] * count
    for key, weight in given.items():
        if key not in index:
            raise DataError(
                f"class_weight has {key!r}, which is no class. {suggest(key, map(str, index))}"
            )
        weights[index[key]] = weight
    return weights
