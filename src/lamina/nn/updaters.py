"""Updaters: the rules that turn a gradient g into the step u, which is subtracted from the weights.

Below, lr is the learning rate and t counts a parameter's own updates from 1. Defaults and the order
of the state's slots are DL4J's. Scalar factors are multiplied together before they meet an array,
because an update is one pass over every parameter of the network.
"""

import math
from dataclasses import KW_ONLY
from typing import Annotated

import numpy as np

from lamina.engine import Array
from lamina.errors import ConfigError
from lamina.nn.schedules import Fixed, Schedule, ScheduleLike
from lamina.parts import Part
from lamina.validation import Coerce, NonNegative, Positive, ShareBelowOne

State = tuple[Array, ...]
Rates = dict[str, Array]
Update = tuple[Array, State]


class Updater(Part, family="updater"):
    """An elementwise update rule. Subclasses define `update` and, with state, `initial_state`.

    Example:
        >>> import lamina as lm
        >>> net = lm.Sequential([lm.Output(3)], input=4, updater=lm.Adam(learning_rate=0.01))
    """

    def schedules(self) -> dict[str, Schedule]:
        """The fields that may change from step to step. `update` gets their values as `rates`."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Schedule)}

    def initial_state(self) -> tuple[float, ...]:
        """The first value of each slot of state. A slot holds one number per parameter."""
        return ()

    def decoupled_decay(self) -> float:
        """The share of each weight, times the learning rate, that the network adds to the step."""
        return 0.0

    def bias_corrections(self, t: int) -> tuple[float, ...]:
        """What each slot of state is divided by after `t` updates, to undo its start at zero."""
        return (1.0,) * len(self.initial_state())

    def update(self, g: Array, w: Array, state: State, t: Array, rates: Rates) -> Update:
        """The step to subtract from the parameters `w`, given their gradient, and the new state."""
        raise ConfigError(f"{type(self).__name__} needs a method update(g, w, state, t, rates).")


UpdaterLike = Annotated[str | Updater, Coerce(Updater.of)]


class Sgd(Updater):
    """Plain gradient descent: u = lr * g."""

    learning_rate: ScheduleLike = 1e-3

    def update(self, g: Array, w: Array, state: State, t: Array, rates: Rates) -> Update:
        return rates["learning_rate"] * g, ()


class NoOp(Updater, aliases=("noop", "none")):
    """No step at all: u = 0.

    DL4J's updater of this name is gradient descent at a rate of 1, u = g, which
    `subtract_gradient` selects. `Frozen` also saves the work of computing the gradient.
    """

    subtract_gradient: bool = False

    def update(self, g: Array, w: Array, state: State, t: Array, rates: Rates) -> Update:
        return (g if self.subtract_gradient else np.zeros_like(g)), ()


class Nesterovs(Updater, aliases=("nesterov",)):
    """Nesterov's momentum: v' = momentum * v - lr * g; u = lr * g - momentum * v'.

    Sutskever et al. 2013, "On the importance of initialization and momentum in deep learning".
    The velocity includes the learning rate. In PyTorch and Optax it does not, so they differ from
    this once the rate changes.

    Attributes:
        lookahead: False selects classical momentum (Polyak 1964), u = -v'.
    """

    learning_rate: ScheduleLike = 0.1
    momentum: ScheduleLike = 0.9
    _: KW_ONLY
    lookahead: bool = True

    def check(self) -> None:
        if isinstance(self.momentum, Fixed) and self.momentum.constant > 1:
            raise ConfigError(f"Nesterovs: momentum cannot be {self.momentum}: 1 is the most.")

    def initial_state(self) -> tuple[float, ...]:
        return (0.0,)

    def update(self, g: Array, w: Array, state: State, t: Array, rates: Rates) -> Update:
        descent = rates["learning_rate"] * g
        velocity = rates["momentum"] * state[0] - descent
        return descent - rates["momentum"] * velocity if self.lookahead else -velocity, (velocity,)


class AdaGrad(Updater, named="adagrad"):
    """h = h + g^2; u = lr * g / (sqrt(h) + epsilon), with h starting at 1e-6.

    Duchi et al. 2011, "Adaptive subgradient methods for online learning and stochastic
    optimization". Optax and Keras start h at 0.1, and PyTorch at 0.

    Attributes:
        epsilon_inside: Divides by sqrt(h + epsilon), as Optax and Keras 3 do.
    """

    learning_rate: ScheduleLike = 0.1
    epsilon: Positive = 1e-6
    _: KW_ONLY
    epsilon_inside: bool = False

    def initial_state(self) -> tuple[float, ...]:
        return (1e-6,)

    def update(self, g: Array, w: Array, state: State, t: Array, rates: Rates) -> Update:
        h = state[0] + g * g
        return rates["learning_rate"] * g / _root(h, self.epsilon, self.epsilon_inside), (h,)


class RmsProp(Updater, named="rmsprop", version_1={"learning_rate": 0.1}):
    """r = decay * r + (1 - decay) * g^2; u = lr * g / (sqrt(r) + epsilon), r starting at epsilon.

    Tieleman and Hinton 2012, lecture 6.5 of "Neural networks for machine learning". The default
    rate is Keras's: at DL4J's 0.1, most networks do not learn.

    Attributes:
        epsilon_inside: Divides by sqrt(r + epsilon), as Optax and Keras 3 do.
        momentum: Adds this share of the step before to each step.
        centered: Takes the square of g's moving average off r (Graves 2013, arXiv:1308.0850).
    """

    learning_rate: ScheduleLike = 1e-3
    decay: ShareBelowOne = 0.95
    epsilon: Positive = 1e-8
    _: KW_ONLY
    epsilon_inside: bool = False
    momentum: ShareBelowOne = 0.0
    centered: bool = False

    def initial_state(self) -> tuple[float, ...]:
        return (self.epsilon, *[0.0] * (bool(self.momentum) + self.centered))

    def update(self, g: Array, w: Array, state: State, t: Array, rates: Rates) -> Update:
        r = _average(state[0], g * g, self.decay)
        mean = [_average(state[-1], g, self.decay)] if self.centered else []
        spread = np.maximum(r - mean[0] * mean[0], 0) if mean else r
        u = rates["learning_rate"] * g / _root(spread, self.epsilon, self.epsilon_inside)
        if not self.momentum:
            return u, (r, *mean)
        u = u + self.momentum * state[1]
        return u, (r, u, *mean)


class AdaDelta(Updater, named="adadelta"):
    """u = g * sqrt(d + epsilon) / sqrt(a + epsilon); a and d are moving averages of g^2 and u^2.

    Zeiler 2012, arXiv:1212.5701. As in the paper there is by default no learning rate. One that is
    given multiplies the step, as in other libraries.
    """

    rho: ShareBelowOne = 0.95
    epsilon: Positive = 1e-6
    _: KW_ONLY
    learning_rate: ScheduleLike | None = None

    def initial_state(self) -> tuple[float, ...]:
        return (0.0, 0.0)

    def update(self, g: Array, w: Array, state: State, t: Array, rates: Rates) -> Update:
        a = _average(state[0], g * g, self.rho)
        u = g * np.sqrt((state[1] + self.epsilon) / (a + self.epsilon))
        step = rates["learning_rate"] * u if "learning_rate" in rates else u
        return step, (a, _average(state[1], u * u, self.rho))


class MomentUpdater(Updater, abstract=True):
    """Adam's family: m and v are moving averages of g and g^2, at rates `beta1` and `beta2`.

    The bias-corrected rate is alpha = lr * sqrt(1 - beta2^t) / (1 - beta1^t). DL4J replaces an
    alpha of 0 by epsilon; here a rate of 0 moves nothing.
    """

    learning_rate: ScheduleLike = 1e-3
    beta1: ShareBelowOne = 0.9
    beta2: ShareBelowOne = 0.999
    epsilon: Positive = 1e-8

    def initial_state(self) -> tuple[float, ...]:
        return (0.0, 0.0)

    def bias_corrections(self, t: int) -> tuple[float, ...]:
        return 1 - self.beta1**t, *[1 - self.beta2**t] * (len(self.initial_state()) - 1)

    def update(self, g: Array, w: Array, state: State, t: Array, rates: Rates) -> Update:
        m, v = self._moments(g, state)
        return self._step(m, v, t, rates), (m, v)

    def _moments(self, g: Array, state: State) -> tuple[Array, Array]:
        return _average(state[0], g, self.beta1), _average(state[1], g * g, self.beta2)

    def _step(self, m: Array, v: Array, t: Array, rates: Rates) -> Array:
        alpha = (
            rates["learning_rate"]
            * np.sqrt(_correction(self.beta2, t))
            / _correction(self.beta1, t)
        )
        return alpha * m / (np.sqrt(v) + self.epsilon)


class Adam(MomentUpdater):
    """u = alpha * m / (sqrt(v) + epsilon), alpha = lr * sqrt(1 - beta2^t) / (1 - beta1^t).

    Kingma and Ba 2015, arXiv:1412.6980, in the form at the end of their section 2, as in DL4J and
    Keras. PyTorch and Optax add epsilon after correcting v, which matters only for tiny gradients.
    """


class AdamW(MomentUpdater, named="adamw"):
    """Adam, with lr * weight_decay * w added to the step of each weight.

    Loshchilov and Hutter 2019, arXiv:1711.05101. Biases and normalisation parameters do not decay;
    in PyTorch and Optax they do, unless they are masked out.

    Attributes:
        decay_all: Decays those too, as PyTorch, Optax and Keras do.
    """

    weight_decay: NonNegative = 0.01
    _: KW_ONLY
    decay_all: bool = False

    def decoupled_decay(self) -> float:
        return 0.0 if self.decay_all else self.weight_decay

    def update(self, g: Array, w: Array, state: State, t: Array, rates: Rates) -> Update:
        u, state = super().update(g, w, state, t, rates)
        return u + rates["learning_rate"] * self.weight_decay * w if self.decay_all else u, state


class AMSGrad(MomentUpdater, named="amsgrad"):
    """Adam with the largest v so far: h = max(h, v); u = alpha * m / (sqrt(h) + epsilon).

    Reddi et al. 2018, arXiv:1904.09237. The maximum is taken before the bias correction, as in
    PyTorch; Optax takes it after.
    """

    def initial_state(self) -> tuple[float, ...]:
        return (0.0, 0.0, 0.0)

    def update(self, g: Array, w: Array, state: State, t: Array, rates: Rates) -> Update:
        m, v = self._moments(g, state)
        h = np.maximum(state[2], v)
        return self._step(m, h, t, rates), (m, v, h)


class AdaMax(MomentUpdater, named="adamax"):
    """r = max(beta2 * r, |g|) + 1e-32; u = lr * m / ((1 - beta1^t) * r).

    Kingma and Ba 2015, arXiv:1412.6980, section 7. As in DL4J, `epsilon` is saved but has no
    effect; PyTorch and Optax add it to |g|.

    Attributes:
        adds_epsilon: Divides by r + epsilon, as Keras does.
    """

    _: KW_ONLY
    adds_epsilon: bool = False

    def bias_corrections(self, t: int) -> tuple[float, ...]:
        return 1 - self.beta1**t, 1.0

    def update(self, g: Array, w: Array, state: State, t: Array, rates: Rates) -> Update:
        m = _average(state[0], g, self.beta1)
        r = np.maximum(self.beta2 * state[1], np.abs(g)) + 1e-32
        divisor = r + self.epsilon if self.adds_epsilon else r
        return rates["learning_rate"] / _correction(self.beta1, t) * m / divisor, (m, r)


class Nadam(MomentUpdater, version_1={"corrected": False}):
    """Adam with Nesterov's momentum: u = lr * n / (sqrt(v / (1 - beta2^t)) + epsilon).

    Here n = beta1 * m / (1 - beta1^(t + 1)) + (1 - beta1) * g / (1 - beta1^t). Dozat 2016,
    "Incorporating Nesterov momentum into Adam", with a constant momentum as in Optax.

    Attributes:
        corrected: False selects DL4J's rule, whose first step is 60 times the rate:
            u = lr * (beta1 * m + (1 - beta1) * g) / ((1 - beta1^t) * (sqrt(v) + epsilon)).
        momentum_decay: Warms the momentum in n up, as beta1 * (1 - 0.96^(t * momentum_decay) / 2).
            It is 0.004 in PyTorch, and 1 in Keras 3.
    """

    _: KW_ONLY
    corrected: bool = True
    momentum_decay: Positive | None = None

    def bias_corrections(self, t: int) -> tuple[float, ...]:
        return 1 - self.beta1**t, (1 - self.beta2**t if self.corrected else 1.0)

    def update(self, g: Array, w: Array, state: State, t: Array, rates: Rates) -> Update:
        m, v = self._moments(g, state)
        rate = rates["learning_rate"] / _correction(self.beta1, t)
        if not self.corrected:
            return rate * _average(m, g, self.beta1) / (np.sqrt(v) + self.epsilon), (m, v)
        (now, so_far), (then, ahead) = self._momentum(t), self._momentum(t + 1)
        rate = rates["learning_rate"]
        n = rate / ahead * then * m + rate / so_far * (1 - now) * g
        return n / (np.sqrt(v * (1 / _correction(self.beta2, t))) + self.epsilon), (m, v)

    def _momentum(self, t: Array) -> tuple[Array | float, Array | float]:
        """The momentum of update t, and 1 less the product of all up to it."""
        if self.momentum_decay is None or not self.beta1:
            return self.beta1, _correction(self.beta1, t)
        log_q = self.momentum_decay * math.log(0.96)
        # Each ln(1 - q^i / 2) is a power series, whose k-th terms add up as a geometric one over i.
        k = np.arange(1, 31)
        factors = 0.5**k / k / np.expm1(-k * log_q)
        log_product = t * math.log(self.beta1) + np.sum(factors * np.expm1(t * (k * log_q)))
        return self.beta1 * (1 - 0.5 * np.exp(t * log_q)), -np.expm1(log_product)


class AdaBelief(MomentUpdater, named="adabelief"):
    """Adam with s = beta2 * s + (1 - beta2) * (g - m)^2 + epsilon in the place of v.

    Zhuang et al. 2020, arXiv:2010.07468. Optax has a separate constant for each use of epsilon.
    """

    epsilon: Positive = 1e-14

    def update(self, g: Array, w: Array, state: State, t: Array, rates: Rates) -> Update:
        m = _average(state[0], g, self.beta1)
        surprise = g - m
        s = _average(state[1], surprise * surprise, self.beta2) + self.epsilon
        return self._step(m, s, t, rates), (m, s)


def _average(old: Array, new: Array, decay: float) -> Array:
    return decay * old + (1 - decay) * new


def _root(squares: Array, epsilon: float, inside: bool) -> Array:
    return np.sqrt(squares + epsilon) if inside else np.sqrt(squares) + epsilon


def _correction(decay: float, t: Array) -> Array | float:
    """1 - decay^t. The plain form loses four of float32's seven digits at a decay of 0.999."""
    return -np.expm1(t * math.log(decay)) if decay else 1.0
