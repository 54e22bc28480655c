"""The tasks that ask an autoencoder in a network for codes, errors, probabilities and samples."""

from dataclasses import dataclass

import numpy as np

from lamina.engine import Array, ir
from lamina.errors import ConfigError
from lamina.execution.feed import Field
from lamina.execution.tasks import Task
from lamina.execution.trace import Trace
from lamina.layers.autoencoders import VAE, Reconstructing
from lamina.layers.base import LayerContext, Parameters, within
from lamina.layers.signal import ExampleShape
from lamina.layers.topology import Node, error_context
from lamina.network.blueprint import Blueprint


@dataclass(frozen=True)
class Reconstruct(Task):
    """The output "y" is the result of that method of the autoencoder."""

    layer: str
    method: str

    def build(self, trace: Trace) -> None:
        node = _node(trace.blueprint, self.layer)
        signal = trace.forward(False, [self.layer])[self.layer]
        assert signal.autoencoder is not None
        with error_context(node.label), ir.scope(node.label):
            y = signal.autoencoder(self.ask)
            if self.method == "encode":
                y = ExampleShape(y.shape[1:], channels_first=signal.channels_first).to_outside(y)
            trace.output("y", y)

    def ask(self, layer: Reconstructing, p: Parameters, x: Array, context: LayerContext) -> Array:
        return getattr(layer, self.method)(p, x, context)


@dataclass(frozen=True)
class LogProbability(Reconstruct):
    """A VAE's estimate of log p(x). `method` is "importance" or "dl4j"."""

    samples: int
    seed: int

    def ask(self, layer: Reconstructing, p: Parameters, x: Array, context: LayerContext) -> Array:
        if not isinstance(layer, VAE):
            raise ConfigError("only a VAE gives probabilities. Use reconstruction_error.")
        noise = np.random.default_rng(self.seed).standard_normal((self.samples, layer.latent))
        return layer.log_probability(p, x, noise, self.method == "importance", context)


@dataclass(frozen=True)
class Generate(Task):
    """The output "y" is what the codes "z" decode to."""

    layer: str
    sample: bool

    def build(self, trace: Trace) -> None:
        blueprint = trace.blueprint
        node = _node(blueprint, self.layer)
        layer = next(one for one in within(node.layer) if isinstance(one, Reconstructing))
        code = trace.read(Field("z"), (trace.batch, blueprint.shapes[self.layer][-1]))
        trace.require_finite(code, Field("z"))
        with error_context(node.label), ir.scope(node.label):
            context = trace.context(node, training=False)
            prefixed = trace.parameters(node, context)
            p = {slot.param.key: prefixed[slot.key] for slot in blueprint.slots_of(node)}
            trace.output("y", layer.generate(p, code, self.sample, context))


def _node(blueprint: Blueprint, name: str) -> Node:
    node = blueprint.by_name[name]
    if name not in blueprint.pretrainable:
        nested = any(isinstance(one, Reconstructing) for one in within(node.layer))
        hint = "Make the one in it a layer of its own" if nested else "Use lm.VAE or lm.AutoEncoder"
        raise ConfigError(f"Expected an autoencoder, got {node.label}. {hint}.")
    return node
