from functools import partial

import numpy as np
import pytest
from members import members
from tracing import traced

from lamina import ConfigError, StepSchedule, Updater
from lamina.nn import updaters as nn

# Each updater, set to solve the test problem, with DL4J's initial state.
CASES = [
    (nn.Sgd(0.1), ()),
    (nn.NoOp(subtract_gradient=True), ()),
    (nn.Nesterovs(0.05), (0,)),
    (nn.AdaGrad(0.5), (1e-6,)),
    (nn.RmsProp(0.01, epsilon=1e-7), (1e-7,)),
    (nn.AdaDelta(epsilon=1e-3), (0, 0)),
    (nn.Adam(0.05), (0, 0)),
    (nn.Adam(0.01, beta1=0, beta2=0), (0, 0)),
    (nn.AdamW(0.05), (0, 0)),
    (nn.AMSGrad(0.05), (0, 0, 0)),
    (nn.AdaMax(0.05), (0, 0)),
    (nn.Nadam(0.05), (0, 0)),
    (nn.AdaBelief(0.05), (0, 0)),
]
UPDATERS = [updater for updater, _ in CASES]
GRADIENTS = np.random.default_rng(0).normal(size=(6, 5)) * [[3], [1], [0.01], [0.01], [1], [2]]
each_updater = pytest.mark.parametrize("updater", UPDATERS, ids=repr)


def stepper(updater, size):
    """A function from each gradient in turn to the step."""
    state, t = tuple(np.full(size, value) for value in updater.initial_state()), 0

    def step(g):
        nonlocal state, t
        rates = {name: s.value(t, 0) for name, s in updater.schedules().items()}
        t += 1
        u, state = updater.update(g, np.zeros(size), state, t, rates)
        return u

    return step


def steps(updater, gradients=GRADIENTS):
    return np.array(list(map(stepper(updater, gradients.shape[1]), gradients)))


def test_every_updater_has_a_case():
    assert set(map(type, UPDATERS)) == members(Updater)


@pytest.mark.parametrize(("updater", "state"), CASES, ids=map(repr, UPDATERS))
def test_initial_state(updater, state):
    assert updater.initial_state() == state


@each_updater
def test_it_finds_the_bottom_of_a_bowl(updater):
    w, curvature, step = np.array([1.0, -2.0]), np.array([1.0, 0.3]), stepper(updater, 2)
    for _ in range(500):
        w = w - step(curvature * w)
    assert np.abs(w).max() < 0.05


@each_updater
def test_no_gradient_gives_no_step(updater):
    assert not steps(updater, np.zeros((3, 2))).any()


@pytest.mark.parametrize("updater", [u for u in UPDATERS if u.schedules()], ids=repr)
def test_the_step_is_proportional_to_the_learning_rate(updater):
    unit = steps(updater.with_fields(learning_rate=1))
    np.testing.assert_allclose(steps(updater.with_fields(learning_rate=0.25)), unit / 4)
    assert not steps(updater.with_fields(learning_rate=0)).any()


@each_updater
@pytest.mark.parametrize("t", [1, 2, 10**6])
def test_traced_float32_keeps_its_digits(updater, t, rng):
    def update(g, t, rate, *state):
        u, state = updater.update(g, g, state, t, dict.fromkeys(updater.schedules(), rate))
        return np.stack([u, *state])

    state = [rng.uniform(0.5, 1, size=3) for _ in updater.initial_state()]
    arrays = (np.array([0, 1e-3, 5.0]), float(t), 0.5, *state)
    np.testing.assert_allclose(
        traced(update, *arrays, dtype=np.float32), update(*arrays), rtol=1e-6
    )


@pytest.mark.parametrize(
    ("updater", "name", "options"),
    [
        (nn.Sgd(0.1), "sgd", {}),
        (nn.Nesterovs(0.1, 0.8), "sgd", {"momentum": 0.8, "nesterov": True}),
        (nn.AdaGrad(0.1, 1e-12), "adagrad", {"initial_accumulator_value": 1e-6, "eps": 0}),
        (
            nn.RmsProp(0.1, 0.9, 0.01),
            "rmsprop",
            {"eps": 0.01, "initial_scale": 0.01, "eps_in_sqrt": False},
        ),
        (nn.AdaDelta(0.9), "adadelta", {"learning_rate": 1}),
        (nn.Adam(0.1, 0.8, 0.9, 1e-12), "adam", {"b1": 0.8, "b2": 0.9, "eps": 0}),
        (nn.AdamW(0.1, 0.8, 0.9, 1e-12), "adam", {"b1": 0.8, "b2": 0.9, "eps": 0}),
        (nn.Nadam(0.1, 0.8, 0.9, 0.01), "nadam", {"b1": 0.8, "b2": 0.9, "eps": 0.01}),
        (nn.AdaMax(0.1, 0.8, 0.9), "adamax", {"b1": 0.8, "b2": 0.9, "eps": 0}),
        (nn.AdaBelief(0.1, 0.8, 0.9), "adabelief", {"b1": 0.8, "b2": 0.9}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_steps_agree_with_optax(updater, name, options):
    jax, optax = pytest.importorskip("jax"), pytest.importorskip("optax")
    peer, w = getattr(optax, name)(**{"learning_rate": 0.1} | options), np.zeros(5)
    with jax.enable_x64(True):
        state = peer.init(w)
        for g, u in zip(GRADIENTS, steps(updater), strict=True):
            change, state = peer.update(g, state, w)
            np.testing.assert_allclose(u, -change, rtol=1e-8)


def moving_average(values, decay):
    """In closed form: row t is the sum over k <= t of (1 - decay) decay^(t - k) values[k]."""
    age = np.subtract.outer(*[np.arange(len(values))] * 2)
    return np.tril((1 - decay) * decay**age) @ values


def test_forms_that_differ_from_optax_agree_with_their_formulas():
    m, v = moving_average(GRADIENTS, 0.8), moving_average(GRADIENTS**2, 0.6)
    t = np.arange(1, 7)[:, None]
    alpha = 0.1 * np.sqrt(1 - 0.6**t) / (1 - 0.8**t)
    expected = {
        nn.Adam: alpha * m / (np.sqrt(v) + 0.05),
        nn.AMSGrad: alpha * m / (np.sqrt(np.maximum.accumulate(v)) + 0.05),
        partial(nn.Nadam, corrected=False): 0.1
        * (0.8 * m + 0.2 * GRADIENTS)
        / ((1 - 0.8**t) * (np.sqrt(v) + 0.05)),
    }
    for kind, u in expected.items():
        np.testing.assert_allclose(steps(kind(0.1, 0.8, 0.6, 0.05)), u)


def test_nesterovs_velocity_holds_the_learning_rate_and_momentum_has_a_schedule():
    updater = nn.Nesterovs({0: 1, 1: 0}, momentum=StepSchedule(0.5, decay=0.5, step=1))
    np.testing.assert_allclose(steps(updater, np.ones((2, 1))), [[1.5], [0.25**2]])


def test_no_op_moves_nothing():
    assert not steps(nn.NoOp()).any()


def test_only_adamw_decays():
    assert nn.AdamW(weight_decay=0.2).decoupled_decay() == 0.2
    assert {type(u) for u in UPDATERS if u.decoupled_decay()} == {nn.AdamW}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"type": "adam", "learning_rate": -1}, "learning_rate.*greater than or equal to 0"),
        ({"type": "adam", "learning_rate": float("nan")}, "learning_rate.*finite"),
        ({"type": "adam", "beta1": 1}, "beta1.*less than 1"),
        ({"type": "nesterovs", "momentum": 9}, "momentum cannot be 9"),
        ({"type": "adan"}, "Did you mean 'adam'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        Updater.of(options)
