import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from tracing import finite_differences

import lamina as lm
from lamina.execution.tasks import Gradients
from lamina.execution.updates.trainer import trainer_of

DISTRIBUTIONS = {
    "bernoulli": (lm.Bernoulli(), 4),
    "gaussian": (lm.Gaussian(), 8),
    "exponential": (lm.Exponential(), 4),
    "composite": (lm.Composite([(1, lm.Gaussian()), (3, lm.Bernoulli())]), 5),
    "loss": (lm.LossDistribution("mse"), 4),
}


@pytest.fixture
def x(rng):
    return rng.uniform(size=(5, 4))


def vae(*after, options=None, **fields):
    layer = lm.VAE(2, **{"encoder": (3, 2), "decoder": (3,), "activation": "tanh", **fields})
    return lm.Sequential([layer, *after], 4, seed=0, dtype="float64", **(options or {}))


@pytest.mark.parametrize(("distribution", "width"), DISTRIBUTIONS.values(), ids=DISTRIBUTIONS)
def test_layout(distribution, width):
    layer = vae(distribution=distribution)[0]
    shapes = {
        "e0": (4, 3),
        "e1": (3, 2),
        "pZXMean": (2, 2),
        "pZXLogStd2": (2, 2),
        "d0": (2, 3),
        "pXZ": (3, width),
    }
    assert layer.weight_keys == [f"{stage}W" for stage in shapes]
    assert layer.bias_keys == [f"{stage}b" for stage in shapes]
    assert layer.pretrain_keys == [stage + kind for stage in list(shapes)[3:] for kind in "Wb"]
    assert not any(layer.param_table[key].any() for key in layer.bias_keys)
    layer.params = layer.gradients = np.arange(len(layer.params))
    at = 0
    for stage, (inputs, outputs) in shapes.items():
        for table in (layer.param_table, layer.gradient_table):
            flat = np.r_[table[f"{stage}W"].ravel("F"), table[f"{stage}b"]]
            assert table[f"{stage}W"].shape == (inputs, outputs)
            assert flat.tolist() == list(range(at, at + len(flat)))
        at += len(flat)
    with pytest.raises(ValueError, match=f"{at} values, but this has {at + 1}"):
        layer.params = np.zeros(at + 1)


@pytest.mark.parametrize("samples", [1, 3])
@pytest.mark.parametrize("name", [*DISTRIBUTIONS, "denoising"])
def test_pretraining_gradients(name, samples, x):
    if name == "denoising":
        net = lm.Sequential([lm.AutoEncoder(samples)], 4, dtype="float64")
    else:
        net = vae(distribution=DISTRIBUTIONS[name][0], samples=samples)
    trainer = trainer_of(net._network, Gradients("unsupervised", "0"))
    feed = trainer.feed(lm.Batch(x))
    expected = finite_differences(lambda: trainer.gradients(feed)[0], net.params)
    trainer.gradients(feed)
    np.testing.assert_allclose(net.gradients, expected, rtol=1e-5, atol=1e-8)


def test_supervised_training_leaves_the_decoder_alone(x):
    net = vae(lm.Output(2), options={"l2": 0.1, "weight_decay": 0.1, "constraints": "unit_norm"})
    before = {key: value.copy() for key, value in net[0].param_table.items()}
    used = sum((before[key] ** 2).sum() for key in ("e0W", "e1W", "pZXMeanW"))
    assert net[0].penalty() == pytest.approx(0.1 * used)
    net.fit(x, [0, 1, 0, 1, 1], epochs=2)
    still = [key for key, value in net[0].param_table.items() if (value == before[key]).all()]
    assert still == net[0].pretrain_keys


def test_pretraining_goes_layer_by_layer_and_skips_the_frozen(rng):
    x = (rng.uniform(size=(64, 1)) > 0.5) * np.ones(4)
    layers = [lm.Frozen(lm.AutoEncoder(4)), lm.AutoEncoder(4), lm.VAE(2, (4,), (4,)), lm.Output(2)]
    net = lm.Sequential(layers, 4, updater=lm.Adam(0.02), seed=0)
    before = [view.params.copy() for view in net]
    losses = net.pretrain(x, epochs=10)["loss"]
    assert len(losses) == 20 and losses[9] < losses[0] and losses[19] < losses[10]
    moved = [bool((view.params != old).any()) for view, old in zip(net, before, strict=True)]
    assert moved == [False, True, True, False]
    assert net.iteration == 0


def test_encode_generate_and_reconstruction_error(x):
    net = vae(encoder=(), decoder=())
    layer, p = net[0], net[0].param_table
    code = x @ p["pZXMeanW"]
    np.testing.assert_allclose(layer.encode(x), code)
    np.testing.assert_allclose(net.predict(x), code)
    mean = expit(code @ p["pXZW"])
    np.testing.assert_allclose(layer.generate(code), mean)
    np.testing.assert_allclose(layer.reconstruction_error(x), ((mean - x) ** 2).mean(1))
    many = np.repeat(code[:1], 4000, axis=0)
    drawn = layer.generate(many, sample=True)
    np.testing.assert_allclose(drawn.mean(0), mean[0], atol=0.03)
    assert (layer.generate(many, sample=True) != drawn).any()
    assert (layer.generate(many, True, seed=1) == layer.generate(many, True, seed=1)).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_edges(dtype):
    def at_zero(distribution, bias):
        net = lm.Sequential(
            [lm.VAE(1, (), (), distribution=distribution)], 1, init="zeros", dtype=dtype
        )
        net[0].param_table["pXZb"] = bias
        return net[0].reconstruction_log_probability([[0.0]])[0]

    assert at_zero(lm.Bernoulli(), 30) == pytest.approx(-30)
    assert at_zero(lm.Gaussian(), [0, np.log(0.01**2)]) == pytest.approx(3.6862, abs=1e-4)


def test_log_probability_against_a_linear_gaussian_model(rng):
    """x = z A + noise has a normal density. The encoder is off, so the weighting has work to do."""
    a, variance = np.array([[1.0, 0.5, -1.0]]), 0.5
    net = lm.Sequential(
        [lm.VAE(1, (), (), distribution=lm.Gaussian())], 3, init="zeros", dtype="float64"
    )
    p, posterior = net[0].param_table, 1 / (1 + (a @ a.T).item() / variance)
    p["pXZW"][:, :3], p["pXZb"][3:] = a, np.log(variance)
    p["pZXMeanW"], p["pZXLogStd2b"] = 0.8 * posterior * a.T / variance, np.log(2 * posterior)
    x = rng.normal(size=(6, 3))
    found = net[0].reconstruction_log_probability(x, samples=20000)
    expected = stats.multivariate_normal(cov=a.T @ a + variance * np.eye(3)).logpdf(x)
    np.testing.assert_allclose(found, expected, atol=0.02)
    assert net[0].reconstruction_log_probability(x[3:4], samples=20000) == pytest.approx(found[3])

    spread = 2 * posterior * (a @ a.T).item() / (2 * variance)
    at_mean = stats.norm(x @ p["pZXMeanW"] @ a, variance**0.5).logpdf(x).sum(1)
    found = net[0].reconstruction_log_probability(x, samples=20000, method="dl4j")
    np.testing.assert_allclose(found, at_mean - spread, atol=0.05)


def test_the_pretraining_loss_is_the_negative_bound(x):
    net = vae(encoder=(), decoder=(), samples=2)
    p = net[0].param_table
    p["pXZW"], p["pXZb"] = 0, [1, -1, 0, 2]
    mean, log_variance = x @ p["pZXMeanW"], x @ p["pZXLogStd2W"]
    divergence = 0.5 * (mean**2 + np.exp(log_variance) - 1 - log_variance).sum(1)
    likelihood = (x * np.log(expit(p["pXZb"])) + (1 - x) * np.log(expit(-p["pXZb"]))).sum(1)
    assert net[0].step(x) == pytest.approx((divergence - likelihood).mean())


def test_what_has_no_probability_says_so(x):
    with pytest.raises(lm.ConfigError, match="reconstruction_error"):
        vae(distribution=lm.LossDistribution("mse"))[0].reconstruction_log_probability(x)
    with pytest.raises(lm.ConfigError, match=r"Expected an autoencoder, got layer 1 \(Output\)"):
        vae(lm.Output(2))[1].encode(x)


SMALL = lm.VAE(2, (3,), (3,), "tanh", distribution=lm.Gaussian())


@pytest.mark.parametrize(
    "layer",
    [
        lm.LastTimeStep(SMALL),
        lm.MaskZero(SMALL),
        lm.TimeDistributed([lm.Flatten(), SMALL]),
        lm.Sequential([SMALL], lm.Series(4), dtype="float64"),
    ],
    ids=["last", "mask_zero", "list", "network"],
)
def test_wrappers_leave_an_autoencoder_what_it_is(layer, rng):
    net = lm.Sequential([layer], lm.Series(4), seed=0, dtype="float64")
    bare = lm.Sequential([SMALL], lm.Series(4), seed=0, params=net.params.copy())
    mask = np.array([[1, 1, 0], [1, 1, 1]])
    x = rng.normal(size=(2, 3, 4)) * mask[..., None]
    given = None if isinstance(layer, lm.MaskZero) else mask
    assert net[0].step(x, mask=given) == pytest.approx(bare[0].step(x, mask=mask))
    np.testing.assert_allclose(net.params, bare.params)
    for method in ("encode", "reconstruction_error", "reconstruction_log_probability"):
        expected = getattr(bare[0], method)(x, mask=mask)
        np.testing.assert_allclose(getattr(net[0], method)(x, mask=given), expected)
    np.testing.assert_allclose(net[0].generate(x[0, :, :2]), bare[0].generate(x[0, :, :2]))


def test_a_layer_in_a_list_with_an_autoencoder_is_not_trained_to_make_its_task_easy(rng):
    net = lm.Sequential([[lm.Dense(3), SMALL]], 4)
    with pytest.raises(lm.ConfigError, match="No layer can be pretrained"):
        net.pretrain(rng.normal(size=(5, 4)))
    with pytest.raises(lm.ConfigError, match="a layer of its own"):
        net[0].encode(rng.normal(size=(5, 4)))
