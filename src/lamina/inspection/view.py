"""A layer in its network: `net[i]` or `net["name"]`."""

from typing import Any, Literal

from lamina.data.batch import Batch
from lamina.data.conversion import to_numbers
from lamina.errors import DataError, ShapeError
from lamina.execution.batching import is_numeric
from lamina.execution.feed import Field, prepared
from lamina.execution.inference import computed
from lamina.execution.reconstruction import Generate, LogProbability, Reconstruct
from lamina.execution.running import compute
from lamina.execution.scoring import mean_loss
from lamina.execution.tasks import Gradients, Score, UnsupervisedScore
from lamina.execution.updates.notices import Notices
from lamina.execution.updates.trainer import trainer_of
from lamina.layers.base import Layer
from lamina.layers.topology import Node
from lamina.network.network import Network, check_length
from lamina.network.slots import Slot, table
from lamina.validation import Count, Natural, validate


def assign(target: Any, values: Any, title: str) -> None:
    """Copy a flat vector in, so that views of `target` stay live."""
    values = to_numbers(values, title)
    check_length(values, len(target), title)
    target[:] = values


class LayerView:
    """A layer with its parameters. Its methods take the network's input.

    Example:
        >>> net = lm.Sequential([lm.Dense(8, name="hidden"), lm.Output(3)], input=4)
        >>> net["hidden"].param_table["W"].shape
        (4, 8)
    """

    def __init__(self, network: Network, name: str) -> None:
        self._network, self._name = network, name

    @property
    def _node(self) -> Node:
        return self._network.blueprint.by_name[self._name]

    @property
    def _slots(self) -> list[Slot]:
        return self._network.blueprint.slots_of(self._node)

    @property
    def layer(self) -> Layer:
        """The layer as it was declared."""
        return self._node.layer

    @property
    def name(self) -> str:
        """Its name in the network. An unnamed layer's is its index, as text."""
        return self._name

    @property
    def index(self) -> int:
        """Its place among the network's layers, from 0."""
        return self._node.index

    @property
    def params(self) -> Any:
        """Its slice of the network's flat parameters."""
        return self._network.params[self._network.blueprint.span_of(self._node)]

    @params.setter
    def params(self, values: Any) -> None:
        assign(self.params, values, f"The params of {self._node.label}")

    @property
    def gradients(self) -> Any:
        """Its slice of the network's flat gradients."""
        return self._network.gradients[self._network.blueprint.span_of(self._node)]

    @gradients.setter
    def gradients(self, values: Any) -> None:
        assign(self.gradients, values, f"The gradients of {self._node.label}")

    @property
    def param_table(self) -> dict[str, Any]:
        """Views of its parameters, by keys such as "W" and "b"."""
        return table(self._slots, self._network.params, prefixed=False)

    @property
    def gradient_table(self) -> dict[str, Any]:
        """Views of its gradients, with the keys of `param_table`."""
        return table(self._slots, self._network.gradients, prefixed=False)

    @property
    def weight_keys(self) -> list[str]:
        """The keys of its weights, which `l1`, `l2` and `weight_decay` cover."""
        return [slot.key for slot in self._slots if slot.param.role == "weight"]

    @property
    def bias_keys(self) -> list[str]:
        """The keys of its biases."""
        return [slot.key for slot in self._slots if slot.param.role == "bias"]

    @property
    def pretrain_keys(self) -> list[str]:
        """The parameters that only pretraining changes."""
        return [slot.key for slot in self._slots if slot.param.pretrain_only]

    def penalty(self) -> float:
        """Its part of the network's L1, L2 and decay terms."""
        return self._network.penalty(self._slots)

    def step(self, x: Any, y: Any = None, *, mask: Any = None, label_mask: Any = None) -> float:
        """Train this layer alone: on the network's loss or, with no labels, on its own.

        Returns the loss before the update. A frozen layer stays as it is.
        """
        network, node, batch = self._network, self._node, Batch(x, y, mask, label_mask)
        unsupervised = y is None and not (isinstance(x, Batch) and x.y is not None)
        if unsupervised and node.name not in network.blueprint.pretrainable:
            raise DataError(f"{node.label} has no loss of its own, so it needs labels to train.")
        if network.blueprint.is_frozen(node):
            Notices(network).trained_directly(node)
            return mean_loss(
                network, UnsupervisedScore(node.name) if unsupervised else Score(), batch
            )
        trainer = trainer_of(
            network, Gradients("unsupervised" if unsupervised else "labels", node.name)
        )
        if unsupervised and mask is None and is_numeric(x):
            return trainer.step_arrays(x, x)
        return trainer.step(trainer.feed(batch))

    def encode(self, x: Any, *, mask: Any = None) -> Any:
        """An autoencoder's code for each example; for a VAE, its mean."""
        return self._answer(Reconstruct(self._name, "encode"), x, mask)

    def reconstruction_error(self, x: Any, *, mask: Any = None) -> Any:
        """Per example, how far the decoded code is from the layer's input."""
        return self._answer(Reconstruct(self._name, "reconstruction_error"), x, mask)

    def reconstruction_log_probability(
        self,
        x: Any,
        samples: int = 16,
        method: Literal["importance", "dl4j"] = "importance",
        seed: int = 0,
        *,
        mask: Any = None,
    ) -> Any:
        """Per example, a VAE's estimate of log p(x). Low values mark anomalies.

        All rows share the noise, so that a row's score does not depend on its batch. "dl4j" gives
        that library's figure, the mean of log p(x | z), which leaves out the prior.
        """
        method = validate(Literal["importance", "dl4j"], method, "method")
        samples, seed = validate(Count, samples, "samples"), validate(Natural, seed, "seed")
        return self._answer(LogProbability(self._name, method, samples, seed), x, mask)

    def _answer(self, task: Reconstruct, x: Any, mask: Any) -> Any:
        return computed(self._network, task, Batch(x, mask=mask))["y"]

    def generate(self, z: Any, sample: bool = False, *, seed: int | None = None) -> Any:
        """Decode codes `(batch, latent)`: to the distribution's mean, or to a sample of it.

        Samples differ from call to call, unless a `seed` is given.
        """
        network = self._network
        code, width = prepared(z, network.dtype, "z"), network.blueprint.shapes[self._name][-1]
        if code.ndim < 2 or code.shape[-1] != width:
            raise ShapeError(
                f"z has shape {code.shape}, but {self._node.label} needs (batch, {width})."
            )
        seed = validate(int | None, seed, "seed")
        network.samples_drawn += sample and seed is None
        key = network.key(-network.samples_drawn if seed is None else 0, seed=seed)
        feed = {Field("z"): code.reshape(-1, width)}
        y = compute(network, Generate(self._name, sample), feed, key)["y"]
        return y.reshape(*code.shape[:-1], y.shape[-1])

    def __repr__(self) -> str:
        return f"<{self._node.label}, {len(self.params):,} parameters>"
