"""The public networks, and `load`."""

import copy
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from lamina import formats
from lamina.data.batch import Batch, Steps
from lamina.data.normalizers import Normalizer
from lamina.data.schema import Schema
from lamina.distributed.cluster import Ray, job_on
from lamina.errors import ConfigError
from lamina.execution import inference, scoring
from lamina.execution.batching import single_batch
from lamina.execution.feed import Field, by_name, feed_of, prepared
from lamina.execution.generation import Sampling, generate
from lamina.execution.inference import Predictor
from lamina.execution.outputs import named, unwrap_single
from lamina.execution.running import compute
from lamina.execution.stream import Stream
from lamina.execution.tasks import Gradients, InputGradient, Predict, Score
from lamina.execution.updates import rates
from lamina.execution.updates.trainer import trainer_of
from lamina.formats import native, pickling
from lamina.formats.options import ReadOptions
from lamina.formats.rounded import Precision
from lamina.inspection import editing, footprint, nesting, profiling
from lamina.inspection.summary import Summary, summary
from lamina.inspection.view import LayerView, assign
from lamina.layers.base import Layer
from lamina.network.blueprint import Blueprint
from lamina.network.inputs import Input
from lamina.network.network import Network
from lamina.network.options import Options
from lamina.network.slots import table
from lamina.training import fitting
from lamina.training.history import History
from lamina.training.listeners.base import Listener
from lamina.training.options import Fit
from lamina.validation import Count, validate

Path = str | os.PathLike[str]


class Graph:
    """A network whose layers are joined by name.

    Several inputs, outputs, labels or masks travel as dicts by name. `net[i]` and `net["name"]`
    give one layer with its parameters.

    Args:
        inputs: Each input's type, or its size.
        nodes: `{name: (layer, source, ...)}`. A source is an input, a node, or `"<node>.state"`.
        outputs: The names of the nodes that it predicts.
        params: An existing flat vector to live in, as it is.
        **options: Defaults for the layers' options, and the network's own, such as `seed`.

    Example:
        >>> nodes = {"both": (lm.Merge(), "a", "b"), "out": (lm.Output(3), "both")}
        >>> net = lm.Graph({"a": 4, "b": 2}, nodes, outputs="out")
        >>> net.predict({"a": np.ones((5, 4)), "b": np.ones((5, 2))}).shape
        (5, 3)
    """

    def __init__(
        self,
        inputs: Mapping[str, int | Input],
        nodes: Mapping[str, tuple[Any, ...]],
        outputs: str | Sequence[str],
        *,
        params: Any = None,
        **options: Any,
    ) -> None:
        if not isinstance(inputs, Mapping) or not isinstance(nodes, Mapping):
            raise ConfigError("A graph's inputs and nodes are dicts by name.")
        names = validate(str | tuple[str, ...], outputs, "outputs")
        outputs = [names] if isinstance(names, str) else names
        blueprint = Blueprint(inputs, nodes, outputs, _options(options, params))
        self._network = Network(blueprint, params)

    # Training

    def fit(
        self,
        x: Any,
        y: Any = None,
        epochs: int = 1,
        batch_size: int = 32,
        shuffle: bool = True,
        validation: Any = None,
        class_weight: Any = None,
        sample_weight: Any = None,
        accumulate: int = 1,
        listeners: Iterable[Listener] = (),
        resume: Path | None = None,
        progress: bool | None = None,
        *,
        mask: Any = None,
        label_mask: Any = None,
        cluster: Ray | None = None,
    ) -> History:
        """Train, and return each epoch's loss and validation metrics.

        Args:
            x: Arrays with a row per example, a list of series, an iterable of `Batch`, a dataset
                from `lm.data`, or a frame or path to read.
            y: Class names (numbers too) or indices, or rows shaped like the output. For a frame,
                the name of the label's column.
            epochs: The number of passes over the data.
            batch_size: The examples in each batch. Your own batches keep their size.
            shuffle: Whether each epoch has its own order, which follows from the network's seed.
            validation: `(x, y)`, `(x, y, weights)`, a dataset, or the share to hold out.
            class_weight: A weight per class, a dict of some, or "balanced".
            sample_weight: A weight per example.
            accumulate: The number of batches in each update.
            listeners: Each is called after every update and epoch, as `lm.EarlyStopping` is.
            resume: A checkpoint to go on from. `epochs` is then the total.
            progress: Whether to show a bar. By default, on a terminal.
            mask: `(batch, time)`, 1 where a step of a series is present.
            label_mask: 1 where a label counts. By default, the mask that reaches the output.
            cluster: Workers to share each batch, such as `lm.Ray(workers=4)`.

        Example:
            >>> x = np.random.default_rng(0).normal(size=(200, 2))
            >>> y = np.where(x[:, 0] > 0, "right", "left")
            >>> net = lm.Sequential([lm.Output(2)], input=2, updater=lm.Adam(0.1), seed=0)
            >>> history = net.fit(x, y, epochs=10, validation=0.2)
            >>> history.val_accuracy[-1] > 0.9
            True
        """
        options = Fit.among(locals())
        batch = Batch(x, y, mask, label_mask, sample_weight)
        if cluster is None:
            return fitting.fit(self, self._network, batch, options, self._resumed(resume))
        with job_on(cluster, self._network) as job:
            from lamina.distributed.training import fit

            return fit(job, cluster.average_every, self, batch, options, self._resumed(resume))

    def pretrain(
        self,
        x: Any,
        epochs: int = 1,
        batch_size: int = 32,
        shuffle: bool = True,
        validation: Any = None,
        sample_weight: Any = None,
        accumulate: int = 1,
        listeners: Iterable[Listener] = (),
        resume: Path | None = None,
        progress: bool | None = None,
        *,
        mask: Any = None,
    ) -> History:
        """Train each autoencoder in turn, without labels. The options are those of `fit`.

        Example:
            >>> net = lm.Sequential([lm.AutoEncoder(2)], input=4)
            >>> len(net.pretrain(np.eye(4), epochs=3).loss)
            3
        """
        options = Fit.among(locals())
        batch = Batch(x, mask=mask, weight=sample_weight)
        return fitting.pretrain(self, self._network, batch, options, self._resumed(resume))

    def _resumed(self, checkpoint: Path | None) -> Any:
        return None if checkpoint is None else native.resume(self._network, checkpoint)

    def step(self, x: Any, y: Any = None, *, mask: Any = None, label_mask: Any = None) -> float:
        """One update on one batch. Returns the loss before it.

        Example:
            >>> net = lm.Sequential([lm.Output(1, loss="mse")], 1, init=0, updater=lm.Sgd(0.125))
            >>> net.step([[1.0]], [[2.0]]), net.step([[1.0]], [[2.0]])
            (4.0, 1.0)
        """
        trainer = trainer_of(self._network)
        if type(x) is type(y) is np.ndarray and mask is None and label_mask is None:
            return trainer.step_arrays(x, y)
        return trainer.step(trainer.feed(Batch(x, y, mask, label_mask)))

    def compute_gradients(
        self, x: Any, y: Any = None, *, mask: Any = None, label_mask: Any = None
    ) -> float:
        """A training-mode pass, which fills `gradients` with the loss's. Returns the loss.

        Example:
            >>> net = lm.Sequential([lm.Output(1, loss="mse")], input=1, init=0)
            >>> net.compute_gradients([[3.0]], [[2.0]])
            4.0
            >>> net.gradient_table["0_W"].tolist()
            [[-12.0]]
        """
        trainer = trainer_of(self._network)
        return trainer.gradients(trainer.feed(Batch(x, y, mask, label_mask)))[0]

    def backprop(self, x: Any, epsilon: Any, *, mask: Any = None) -> Any:
        """`compute_gradients` for an outside loss, whose gradient at the output is `epsilon`.

        Nothing is averaged. Returns the gradient at the input.

        Example:
            >>> net = lm.Sequential([lm.Dense(1)], input=2, init=3)
            >>> net.backprop(np.ones((1, 2)), epsilon=np.ones((1, 1))).tolist()
            [[3.0, 3.0]]
        """
        network = self._network
        trainer = trainer_of(network, Gradients("epsilon"))
        feed = trainer.feed(Batch(x, mask=mask))
        for name, array in by_name(epsilon, network.blueprint.outputs, "epsilon", "output").items():
            if isinstance(array, Steps | list):
                array = single_batch(network, Batch(array), labels=False).x
            feed[Field("epsilon", name)] = prepared(array, network.dtype, "epsilon")
        return _shaped_as(x, unwrap_single(named(trainer.gradients(feed)[1], "x:")))

    def apply_gradients(self) -> None:
        """The rest of `step`: normalise, add penalties, update, constrain, commit statistics.

        Example:
            >>> net = lm.Sequential([lm.Output(1, loss="mse")], 1, init=0, updater=lm.Sgd(0.25))
            >>> loss = net.compute_gradients([[1.0]], [[2.0]])
            >>> net.gradients *= 0.5
            >>> net.apply_gradients()
            >>> net.params.tolist()
            [0.5, 0.5]
        """
        trainer_of(self._network).commit()

    def set_learning_rate(self, rate_or_schedule: Any, *which: Any) -> None:
        """Change the rate of these layers, or of all. The updater keeps its state.

        Example:
            >>> net = lm.Sequential([lm.Dense(8, "relu"), lm.Output(3)], input=4)
            >>> net.set_learning_rate(lm.CosineSchedule(3e-3, steps=1000))
            >>> net.set_learning_rate(1e-5, 0)  # The first layer alone.
        """
        rates.set_learning_rate(self._network, rate_or_schedule, which)

    # Using

    def predict(
        self,
        x: Any,
        training: bool = False,
        normalize: bool = True,
        *,
        mask: Any = None,
        cluster: Ray | None = None,
    ) -> Any:
        """The outputs, from the live parameters: a row per example, or a dict of such arrays.

        Args:
            x: Arrays or a list of series. A model with a `schema` also takes a path or a frame.
            training: Runs in training mode, with the random draws of the next gradient pass.
            normalize: False leaves the normalizer out.
            mask: `(batch, time)`, 1 where a step of a series is present.
            cluster: Workers to share the examples.

        Example:
            >>> net = lm.Sequential([lm.Dense(8, "relu"), lm.Output(3)], input=4)
            >>> net.predict(np.ones((5, 4))).shape
            (5, 3)
        """
        if training is not False and not isinstance(training, int | np.bool_ | None):
            raise ConfigError(
                "predict takes no labels: its second argument is training, True or False. "
                "To compare the outputs with labels, use evaluate."
            )
        task = inference.PREDICT if normalize and not training else Predict(training, normalize)
        if cluster is None:
            return inference.predict(self._network, x, mask, task)
        with job_on(cluster, self._network) as job:
            from lamina.distributed.inference import predict

            return predict(job, task, Batch(x, mask=mask))

    def activations(self, x: Any, training: bool = False, *, mask: Any = None) -> dict[str, Any]:
        """Every layer's output, by name.

        Example:
            >>> net = lm.Sequential([lm.Dense(8, name="hidden"), lm.Output(3)], input=4)
            >>> net.activations(np.ones((5, 4)))["hidden"].shape
            (5, 8)
        """
        task = Predict(training, everything=True)
        return named(inference.computed(self._network, task, Batch(x, mask=mask)))

    def predictor(self, precision: str | None = None) -> Predictor:
        """A thread-safe `predict` on a snapshot of the parameters, packed for speed.

        Args:
            precision: "int8" runs large products and convolutions on 8-bit integers, and keeps
                their weights in a quarter of the memory. "bfloat16" rounds their factors where
                the processor gains by it, and "float32" rounds nothing. By default, the network's.

        Example:
            >>> net = lm.Sequential([lm.Dense(8, "relu"), lm.Output(3)], input=4)
            >>> predictor = net.predictor()
            >>> predictor(np.ones((1, 4))).shape
            (1, 3)
        """
        return Predictor(self._network, precision)

    def stream(self) -> Stream:
        """A callable on one step, or a chunk of steps, that carries the recurrent state.

        Example:
            >>> stream = lm.Sequential([lm.LSTM(8), lm.Output(2)], input=lm.Series(3)).stream()
            >>> stream(np.ones((1, 5, 3))).shape, stream(np.ones((1, 3))).shape
            ((1, 5, 2), (1, 2))
        """
        return Stream(self._network)

    def generate(
        self,
        prompt: Any,
        tokens: int = 256,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] = (),
        stream: bool = False,
    ) -> Any:
        """A language model's continuation of a prompt, or its answer to a conversation.

        Args:
            prompt: A string, a list of messages such as `{"role": "user", "content": "Hello"}`, or
                a list of tokens; or a list of such prompts. A string is never a path.
            tokens: The most new tokens.
            temperature: Divides the logits before a token is drawn; 0 takes the likeliest. By
                default 0, or 1 if `top_k` or `top_p` is given.
            top_k: Draws among this many likeliest tokens.
            top_p: Draws among the fewest likeliest tokens that have this much probability.
            seed: Makes the draws repeat.
            stop: Texts before which the continuation ends.
            stream: Gives a `Generation`, which yields one prompt's text as it comes.

        Returns:
            For each prompt, the new text as a `Generated`, or for tokens a list of new ones.

        Example:
            >>> net = lm.Sequential([lm.Embedding(5, 8), lm.GRU(16), lm.Output(5)], lm.Tokens())
            >>> net = net.with_options(updater=lm.Adam(0.1))
            >>> history = net.fit([[0, 1, 2, 3, 4]], [[1, 2, 3, 4, 0]], epochs=50)
            >>> net.generate([0, 1], tokens=3)
            [2, 3, 4]
        """
        return generate(self._network, prompt, Sampling.among(locals()))

    def loss(
        self,
        x: Any,
        y: Any = None,
        *,
        mask: Any = None,
        label_mask: Any = None,
        training: bool = False,
    ) -> float:
        """The mean loss over the examples, summed over time, without the penalty.

        Example:
            >>> net = lm.Sequential([lm.Output(1, loss="mse")], input=1, init=0)
            >>> net.loss([[1.0], [1.0]], [[1.0], [3.0]])
            5.0
        """
        return scoring.mean_loss(self._network, Score(training), Batch(x, y, mask, label_mask))

    def penalty(self) -> float:
        """The L1, L2 and weight-decay terms. DL4J's score is this plus the loss.

        Example:
            >>> lm.Sequential([lm.Dense(1)], input=2, init=3, l1=0.5).penalty()
            3.0
        """
        return self._network.penalty(self._network.blueprint.slots)

    def input_gradient(
        self, x: Any, y: Any = None, *, mask: Any = None, label_mask: Any = None
    ) -> Any:
        """The gradient of `loss` with respect to the input.

        Example:
            >>> net = lm.Sequential([lm.Output(1, loss="mse")], input=1, init=3)
            >>> net.input_gradient([[1.0]], [[2.0]]).tolist()
            [[6.0]]
        """
        network = self._network
        feed = feed_of(
            network.blueprint, single_batch(network, Batch(x, y, mask, label_mask)), True
        )
        return _shaped_as(x, unwrap_single(named(compute(network, InputGradient(), feed), "x:")))

    def evaluate(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        *,
        mask: Any = None,
        label_mask: Any = None,
        cluster: Ray | None = None,
    ) -> Any:
        """Metrics that suit the output, such as `.accuracy`. They print as a table.

        Returns:
            A `Classification`, `MultiLabel` or `Regression` from `lm.evaluation`, or a dict of
                them by output.

        Example:
            >>> net = lm.Sequential([lm.Output(2)], input=2, init="identity")
            >>> net.evaluate([[1, 0], [0, 1], [1, 0], [1, 0]], [0, 1, 0, 1]).accuracy
            0.75
        """
        size = validate(Count | None, batch_size, "batch_size")
        batch = Batch(x, y, mask, label_mask)
        if cluster is None:
            return scoring.evaluate(self._network, batch, size)
        with job_on(cluster, self._network) as job:
            from lamina.distributed.inference import evaluate

            return evaluate(job, batch, size)

    # What it holds

    @property
    def params(self) -> Any:
        """All parameters as one live, writable vector, in DL4J's layout. Assigning copies in."""
        return self._network.params

    @params.setter
    def params(self, values: Any) -> None:
        assign(self.params, values, "params")

    @property
    def gradients(self) -> Any:
        """The latest gradients, laid out as `params` is."""
        return self._network.gradients

    @gradients.setter
    def gradients(self, values: Any) -> None:
        assign(self.gradients, values, "gradients")

    @property
    def param_table(self) -> dict[str, Any]:
        """Views of `params`, keyed `"<layer>_<key>"`.

        Example:
            >>> net = lm.Sequential([lm.Output(3, name="head")], input=4)
            >>> {key: view.shape for key, view in net.param_table.items()}
            {'head_W': (4, 3), 'head_b': (3,)}
        """
        return table(self._network.blueprint.slots, self.params)

    @property
    def gradient_table(self) -> dict[str, Any]:
        """Views of `gradients`, with the keys of `param_table`."""
        return table(self._network.blueprint.slots, self.gradients)

    @property
    def normalizer(self) -> Normalizer | None:
        """Scales the inputs, and the labels if it was fitted to them. Saved with the model."""
        return self._network.blueprint.options.normalizer

    @normalizer.setter
    def normalizer(self, normalizer: Normalizer | None) -> None:
        self._network.set_normalizer(normalizer)

    @property
    def schema(self) -> Schema | None:
        """The class names, and how raw data becomes arrays. `fit` takes it from its data."""
        return self._network.schema

    @schema.setter
    def schema(self, schema: Schema | None) -> None:
        self._network.schema = validate(Schema | None, schema, "schema")

    @property
    def metadata(self) -> dict[str, Any]:
        """A JSON dict of your own, saved with the model."""
        return self._network.metadata

    @metadata.setter
    def metadata(self, metadata: Mapping[str, Any]) -> None:
        self._network.metadata = dict(validate(Mapping[Any, Any], metadata, "metadata"))

    @property
    def inputs(self) -> dict[str, Input]:
        """Each input's type, by name."""
        return dict(self._network.blueprint.inputs)

    @property
    def outputs(self) -> list[str]:
        """The names of the outputs."""
        return list(self._network.blueprint.outputs)

    @property
    def iteration(self) -> int:
        """The number of updates so far, pretraining aside."""
        return self._network.progress.iteration

    @property
    def epoch(self) -> int:
        """The number of epochs that `fit` has finished."""
        return self._network.progress.epoch

    def __getitem__(self, which: int | str) -> LayerView:
        return LayerView(self._network, self._network.blueprint.find(which).name)

    def __len__(self) -> int:
        return len(self._network.blueprint.nodes)

    def __iter__(self) -> Iterator[LayerView]:
        return (self[index] for index in range(len(self)))

    def summary(self) -> Summary:
        """The layers, their shapes and their parameters, as text.

        Example:
            >>> net = lm.Sequential([lm.Dense(8, "relu"), lm.Output(3)], input=4)
            >>> "Dense" in net.summary()
            True
        """
        return summary(self._network.blueprint)

    def memory(
        self, batch_size: int, length: int | None = None, training: bool = True
    ) -> footprint.MemoryPlan:
        """The planned bytes per workspace, with `.total_bytes`. `length` fills the free sizes.

        Example:
            >>> net = lm.Sequential([lm.Dense(8, "relu"), lm.Output(3)], input=4)
            >>> net.memory(4096, training=False).total_bytes < net.memory(4096).total_bytes
            True
        """
        sizes = validate(Count, batch_size, "batch_size"), validate(Count | None, length, "length")
        return footprint.memory(self._network, *sizes, training)

    def profile(
        self, x: Any, y: Any = None, *, mask: Any = None, label_mask: Any = None
    ) -> profiling.Profile:
        """Time, GFLOP/s and share of the processor's peak, for each layer and pass.

        It measures a training step on this batch or, without labels, a prediction. It runs on a
        copy, on the native backend, so the network stays as it is.

        Example:
            >>> net = lm.Sequential([lm.Dense(8, "relu"), lm.Output(3)], input=4)
            >>> profile = net.profile(np.ones((3, 4)), [0, 1, 2])
            >>> sorted({row.phase for row in profile.rows})
            ['backward', 'forward', 'update']
        """
        return profiling.profile(self._network, Batch(x, y, mask, label_mask))

    def __repr__(self) -> str:
        size = self._network.blueprint.size
        return f"<{type(self).__name__} of {len(self)} layers, {size:,} parameters>"

    def _repr_html_(self) -> str:
        return self.summary().html

    # Editing: each gives a new network, with the weights, state and normalizer that still fit

    def freeze(self, *which: Any, backprop: bool = True) -> Self:
        """With these layers (indices, names, slices or ranges; by default all) in `Frozen`.

        Example:
            >>> net = lm.Sequential([lm.Dense(8, "relu"), lm.Output(3)], input=4)
            >>> [type(view.layer).__name__ for view in net.freeze(0)]
            ['Frozen', 'Output']
        """
        return self._sibling(editing.freeze(self._network, which, backprop))

    def unfreeze(self, *which: Any) -> Self:
        """With these layers (by default all) trainable again, and their adapters folded in.

        Example:
            >>> net = lm.Sequential([lm.Dense(8, "relu"), lm.Output(3)], input=4)
            >>> [type(view.layer).__name__ for view in net.freeze().unfreeze(-1)]
            ['Frozen', 'Output']
        """
        return self._sibling(editing.unfreeze(self._network, which))

    def with_adapters(self, *which: Any, rank: int = 8) -> Self:
        """With these layers (by default all) frozen, and a low-rank adapter on each matrix.

        `save` keeps the adapters apart. `predictor`, `export` and `unfreeze` fold them in.

        Example:
            >>> net = lm.Sequential([lm.Dense(64, "relu"), lm.Output(3)], input=32)
            >>> [type(view.layer).__name__ for view in net.with_adapters(0, rank=4)]
            ['Adapted', 'Output']
        """
        return self._sibling(editing.with_adapters(self._network, which, rank))

    def replace(self, which: int | str, layer: Any) -> Self:
        """With another layer in that place. Only weights that no longer fit start afresh.

        Example:
            >>> net = lm.Sequential([lm.Dense(8, "relu"), lm.Output(3)], input=4)
            >>> tuned = net.replace(-1, lm.Output(5))
            >>> np.array_equal(tuned[0].params, net[0].params)
            True
        """
        return self._sibling(editing.replace(self._network, which, layer))

    def cut(self, after: int | str) -> Self:
        """Up to and including that layer, which becomes the output.

        Example:
            >>> net = lm.Sequential([lm.Dense(8, "relu"), lm.Output(3)], input=4)
            >>> net.cut(0).predict(np.ones((5, 4))).shape
            (5, 8)
        """
        return self._sibling(editing.cut(self._network, after))

    def append(self, *layers: Any) -> Self:
        """With these layers after the output.

        Example:
            >>> encoder = lm.Sequential([lm.Dense(8, "relu")], input=4)
            >>> encoder.append(lm.Dropout(0.1), lm.Output(2))
            <Sequential of 3 layers, 58 parameters>
        """
        return self._sibling(editing.append(self._network, layers))

    def with_options(self, **options: Any) -> Self:
        """With these options, which also override the layers' own values.

        Example:
            >>> net = lm.Sequential([lm.Dense(8, "relu"), lm.Output(3)], input=4)
            >>> net.with_options(dtype="float64", updater=lm.Sgd(0.01)).params.dtype
            dtype('float64')
        """
        return self._sibling(editing.with_options(self._network, options))

    def _sibling(self, network: Network) -> Self:
        sibling = object.__new__(type(self))
        sibling._network = network
        return sibling

    def __copy__(self) -> Self:
        return copy.deepcopy(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_network": pickling.state_of(self._network)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(state["_network"], dict):  # Version 1 pickled the `Network` itself.
            self._network = pickling.network_from(state["_network"])

    def _as_layer(self) -> Layer:
        return nesting.as_layer(self._network)

    # Files

    def save(
        self, path: Path, *, updater: bool | None = None, precision: Precision | None = None
    ) -> None:
        """Write the native file. The old one stays intact until the new one is complete.

        Args:
            updater: Whether to keep the updater's state, which is twice the weights' size for
                Adam. By default it is kept, unless a `precision` is given.
            precision: "bfloat16" stores the large weights in 16 bits, and "int8" in 8.

        Example:
            >>> net = lm.Sequential([lm.Dense(8, "relu"), lm.Output(3)], input=4)
            >>> net.save("model.lamina")
            >>> np.array_equal(lm.load("model.lamina").params, net.params)
            True
            >>> net.save("small.lamina", precision="int8")
        """
        native.write(self._network, path, updater, precision)

    def export(
        self, path: Path, *, masks: bool = False, integers: bool = False, columns: bool = False
    ) -> None:
        """Write ONNX (`.onnx`), a DL4J model (`.zip`), or a pretrained model's folder.

        In ONNX, `masks` adds a mask input for each series, and `integers` makes tokens int64.
        With `columns`, a model of a table gets one input for each column, and encodes them itself.

        Example:
            >>> net = lm.Sequential([lm.Dense(8, "relu"), lm.Output(3)], input=4)
            >>> net.export("model.onnx")
            >>> net.export("model.zip")
        """
        formats.export(self._network, path, masks, integers, columns)

    def to_torch(self, module: Any, *, strict: bool = True) -> None:
        """Copy the weights and statistics into a PyTorch module like the one `from_torch` took.

        Args:
            strict: Whether to refuse a module unless it has just the network's weights.

        Example:
            >>> net = lm.from_torch(module, example)  # doctest: +SKIP
            >>> net.to_torch(module)  # doctest: +SKIP
        """
        from lamina.formats import pytorch

        pytorch.write(self._network, module, strict)

    # The rest of the listeners' `Model`

    @property
    def _blueprint(self) -> Blueprint:
        return self._network.blueprint

    def _last_run(self) -> dict[str, Any]:
        return self._network.run() if self._network.run else {}

    def _holds_unfinished_run(self, path: Path) -> bool:
        return native.holds_unfinished_run(path)

    def _check_savable(self) -> None:
        native.check_savable(self._network.blueprint)


class Sequential(Graph):
    """A `Graph` that is a chain: each layer reads the one before.

    Args:
        layers: The layers. A network among them is copied in.
        input: The input's type, or its size.
        params: As for `Graph`.
        **options: As for `Graph`.

    Example:
        >>> layers = [lm.Conv2D(8, 3, activation="relu"), lm.MaxPool2D(2), lm.Output(10)]
        >>> lm.Sequential(layers, input=lm.Image(8, 8, 1), updater=lm.Adam(0.01))
        <Sequential of 3 layers, 810 parameters>
    """

    def __init__(
        self, layers: Iterable[Any], input: int | Input, *, params: Any = None, **options: Any
    ) -> None:
        if isinstance(layers, Graph) or not isinstance(layers, Iterable):
            layers = [layers]
        self._network = Network(
            Blueprint.of_chain(layers, input, _options(options, params)), params
        )


def load(
    path: Path,
    custom: Mapping[str, Any] | None = None,
    *,
    dl4j_version: str | None = None,
    normalizer_file: Path | None = None,
    **options: Any,
) -> Graph:
    """Open a native file, or an ONNX, Keras or DL4J model, whatever its suffix.

    Args:
        custom: The classes and functions of your own that the file names, by name.
        dl4j_version: The release that trained a DL4J model, such as "1.0.0-beta7". An error asks
            for it if the file leaves it open and the results depend on it.
        normalizer_file: A DL4J model's normalizer, if it was saved apart.
        **options: As for `with_options`.

    Example:
        >>> lm.Sequential([lm.Output(3)], input=4).export("model.zip")
        >>> lm.load("model.zip").predict([[1, 2, 3, 4]]).shape
        (1, 3)
    """
    replaced = "normalizer" in options
    if replaced and normalizer_file is not None:
        raise ConfigError("Give either normalizer or normalizer_file, not both.")
    reading = ReadOptions(custom or {}, dl4j_version, normalizer_file, replaced)
    return _public(formats.read(path, reading), options)


def pretrained(
    source: Path, size: int | None = None, *, revision: str | None = None, **options: Any
) -> Graph:
    """A published text or image model, with its weights, preprocessing and loss.

    It reads BERT, DistilBERT, RoBERTa, XLM-R, GPT-2, Llama, ViT and DINOv2, and timm's ResNets and
    MobileNetV3. A text model takes strings, and an image model files or pixels from 0 to 255.

    Args:
        source: A name on the Hugging Face hub, such as "timm/resnet18.a1_in1k", or a folder.
        size: The side of the images. By default, the one that the model was published with.
        revision: A branch, tag or commit on the hub. By default the copy of "main" in the cache,
            which is fetched once.
        **options: As for `Graph`. Without an `updater`, the published layers learn slowly, and
            those that you add faster.

    Example:
        >>> encoder = lm.pretrained("sentence-transformers/all-MiniLM-L6-v2")  # doctest: +SKIP
        >>> encoder.predict(["a text", "another"]).shape  # doctest: +SKIP
        (2, 384)
    """
    from lamina.formats import hub

    size, revision = (
        validate(Count | None, size, "size"),
        validate(str | None, revision, "revision"),
    )
    return _public(hub.read(source, size, revision, options), {})


def from_torch(
    module: Any, example: Any, *, free_axes: Sequence[int] = (), **options: Any
) -> Graph:
    """A PyTorch module as a network that trains as it does. The module is left as it was.

    Args:
        example: A batch of inputs: a tensor or array, a tuple of them, or a dict by argument.
        free_axes: The inputs' axes, besides the batch, that may have other sizes than its own.
        **options: As for `with_options`.

    Example:
        >>> net = lm.from_torch(torch.nn.Linear(4, 3), torch.ones(2, 4))  # doctest: +SKIP
        >>> net.predict(np.ones((5, 4))).shape  # doctest: +SKIP
        (5, 3)
    """
    from lamina.formats import pytorch

    return _public(pytorch.read(module, example, free_axes), options)


def _public(network: Network, options: Mapping[str, Any]) -> Graph:
    net = object.__new__(Sequential if network.blueprint.chain else Graph)
    net._network = network
    return net.with_options(**options) if options else net


def _options(given: dict[str, Any], params: Any) -> Options:
    """A vector to live in decides the dtype, unless that is given too."""
    if isinstance(params, np.ndarray) and params.dtype == np.float64:
        given = {"dtype": "float64", **given}
    return Options(**given)


def _shaped_as(x: Any, gradient: Any) -> Any:
    """An input that was given flat gets a flat gradient."""
    same_size = isinstance(x, np.ndarray) and x.size == np.size(gradient)
    return gradient.reshape(x.shape) if same_size else gradient
