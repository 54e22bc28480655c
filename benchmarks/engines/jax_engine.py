"""JAX with Optax: the whole step in one `jit`, buffers donated, recurrences under `scan`."""

import os
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jax.flatten_util import ravel_pytree

from benchmarks import networks
from benchmarks.engines import DEVICE, LEARNING_RATE, Engine, Trainer

# Below this many parameters, passing each array costs more than slicing them out of one vector.
FLAT_BELOW = 10_000


def _lstm(p, x, reverse=False):
    def cell(state, z):
        h, c = state
        candidate, forget, output, input_ = jnp.split(z + h @ p["RW"], 4, axis=-1)
        c = jax.nn.sigmoid(forget) * c + jax.nn.sigmoid(input_) * jnp.tanh(candidate)
        h = jax.nn.sigmoid(output) * jnp.tanh(c)
        return (h, c), h

    zeros = jnp.zeros((len(x), len(p["RW"])))
    z = x.swapaxes(0, 1) @ p["W"] + p["b"]
    return lax.scan(cell, (zeros, zeros), z, reverse=reverse)[1].swapaxes(0, 1)


def _gru(p, x):
    def cell(h, z):
        (xr, xu, xn), (hr, hu, hn) = jnp.split(z, 3, -1), jnp.split(h @ p["RW"], 3, -1)
        candidate = jnp.tanh(xn + jax.nn.sigmoid(xr + hr) * (hn + p["rb"]))
        h = candidate + jax.nn.sigmoid(xu + hu) * (h - candidate)
        return h, h

    zeros = jnp.zeros((len(x), len(p["RW"])))
    return lax.scan(cell, zeros, x.swapaxes(0, 1) @ p["W"] + p["b"])[1].swapaxes(0, 1)


def _layer_norm(p, x):
    return jax.nn.standardize(x, epsilon=1e-5) * p["gamma"] + p["beta"]


def _gpt_block(heads, p, x):
    def linear(name, h):
        return h @ p[f"{name}_W"] + p[f"{name}_b"]

    qkv = linear("qkv", _layer_norm(networks.weights_of("norm1", p), x))
    q, k, v = jnp.split(qkv.reshape(*x.shape[:2], 3 * heads, -1), 3, axis=2)
    x += linear("out", jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape))
    inner = linear("up", _layer_norm(networks.weights_of("norm2", p), x))
    return x + linear("down", jax.nn.gelu(inner, approximate=False))


def _vae_loss(depth, p, x, key):
    def linear(name, h):
        return h @ p[f"{name}W"] + p[f"{name}b"]

    def hidden(side, h):
        for index in range(depth):
            h = jax.nn.relu(linear(f"{side}{index}", h))
        return h

    encoded = hidden("e", x)
    mean, log_variance = linear("pZXMean", encoded), linear("pZXLogStd2", encoded)
    z = mean + jnp.exp(0.5 * log_variance) * jax.random.normal(key, mean.shape)
    logits = linear("pXZ", hidden("d", z))
    divergence = -0.5 * (1 + log_variance - mean * mean - jnp.exp(log_variance)).sum()
    return ((jax.nn.softplus(logits) - logits * x).sum() + divergence) / len(x)


def _forward(layer, p, x, batch_statistics):
    match layer:
        case networks.Dense():
            y = (x.reshape(len(x), -1) if x.ndim == 4 else x) @ p["W"] + p["b"]
            return y if isinstance(layer, networks.Classes) else jax.nn.relu(y)
        case networks.Conv(filters, _, stride, padding, relu, depthwise):
            y = p.get("b", 0) + lax.conv_general_dilated(
                x,
                p["W"],
                (stride, stride),
                [(padding, padding)] * 2,
                dimension_numbers=("NHWC", "HWIO", "NHWC"),
                feature_group_count=filters if depthwise else 1,
            )
            return jax.nn.relu(y) if relu else y
        case networks.MaxPool(size, stride, padding):
            window, strides = (1, size, size, 1), (1, stride, stride, 1)
            margins = [(margin, margin) for margin in (0, padding, padding, 0)]
            return lax.reduce_window(x, -jnp.inf, lax.max, window, strides, margins)
        case networks.GlobalAverage():
            return x.mean(range(1, x.ndim - 1))
        case networks.Branches():
            ends = [x, x]
            for i, path in enumerate(layer.paths()):
                for name, inner in path.items():
                    own = networks.weights_of(name, p)
                    ends[i] = _forward(inner, own, ends[i], batch_statistics)
            if isinstance(layer, networks.Skip):
                return jnp.concatenate(ends, -1)
            return jax.nn.relu(ends[0] + ends[1]) if layer.relu else ends[0] + ends[1]
        case networks.BatchNorm():
            mean, variance = x.mean((0, 1, 2)), x.var((0, 1, 2))
            batch_statistics.append(jnp.stack([mean, variance]))
            return (x - mean) * (p["gamma"] * lax.rsqrt(variance + 1e-5)) + p["beta"]
        case networks.Relu():
            return jax.nn.relu(x)
        case networks.Lstm():
            return _lstm(p, x)
        case networks.BidirectionalLstm():
            ahead, back = ({k[1:]: w for k, w in p.items() if k[0] == way} for way in "fb")
            return jnp.concatenate([_lstm(ahead, x), _lstm(back, x, reverse=True)], -1)
        case networks.Gru():
            return _gru(p, x)
        case networks.CausalConv(_, kernel, dilation):
            margins, axes = [((kernel - 1) * dilation, 0)], ("NWC", "WIO", "NWC")
            y = lax.conv_general_dilated(x, p["W"], (1,), margins, None, (dilation,), axes)
            return jax.nn.relu(y + p["b"])
        case networks.Relu6():
            return jax.nn.relu6(x)
        case networks.Upsample():
            return x.repeat(2, 1).repeat(2, 2)
        case networks.PixelClasses():
            return x
        case networks.Embedding():
            return p["W"][x]
        case networks.Positions():
            return x + p["W"]
        case networks.LayerNorm():
            return _layer_norm(p, x)
        case networks.Transformer(heads, causal=True):
            return _gpt_block(heads, p, x)
    raise TypeError(layer)


def _loss(workload, params, x, y, count):
    if not workload.supervised:
        key = jax.random.fold_in(jax.random.key(0), count)
        return _vae_loss(len(workload.layers[0].hidden), params[0], x, key), []
    statistics = []
    for layer, p in zip(workload.layers, params, strict=True):
        x = _forward(layer, p, x, statistics)
    return optax.softmax_cross_entropy_with_integer_labels(x, y).sum() / len(x), statistics


def configure():
    """One device, whose memory JAX leaves for other engines until it needs it."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax.config.update("jax_platforms", DEVICE)
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # Every step waits for its loss.
    jax.config.update("jax_default_device", jax.devices()[0])


class Jax(Engine):
    """It has no setting for threads: it uses the cores that its process is confined to."""

    def __init__(self, threads):
        super().__init__(threads)
        configure()

    def trainer(self, workload):
        optimizer = optax.adam(LEARNING_RATE)
        params = jax.tree.map(
            lambda w: jnp.array(w.transpose(*range(2, w.ndim), 1, 0) if w.ndim > 2 else w),
            workload.weights(),
        )
        _, statistics = jax.eval_shape(partial(_loss, workload), params, *workload.data(), 0)
        running = [jnp.zeros(each.shape) for each in statistics]
        flat = workload.parameter_count() < FLAT_BELOW
        params, unravel = ravel_pytree(params) if flat else (params, lambda params: params)
        # A plain list is quicker to pass than a tree with Optax's named tuples in it.
        leaves, tree = jax.tree.flatten((params, optimizer.init(params), running))

        @partial(jax.jit, donate_argnums=0)
        def update(leaves, x, y):
            params, state, running = jax.tree.unflatten(tree, leaves)
            (loss, statistics), gradients = jax.value_and_grad(
                lambda params: _loss(workload, unravel(params), x, y, state[0].count), has_aux=True
            )(params)
            updates, state = optimizer.update(gradients, state)
            running = optax.incremental_update(statistics, running, 0.1)
            return jax.tree.leaves((optax.apply_updates(params, updates), state, running)), loss

        def step(x, y):
            nonlocal leaves
            leaves, loss = update(leaves, x, y)
            return np.asarray(loss).item()  # `float(loss)` takes longer.

        return Trainer(step, sum(each.size for each in jax.tree.leaves(params)))
