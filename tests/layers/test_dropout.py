import numpy as np
import pytest
from tracing import traced

import lamina as lm
from lamina import ConfigError
from lamina.engine import Context

CASES = [
    (lm.Dropout(0.3), lm.noise.Plain(0.3)),
    (lm.SpatialDropout(0.3), lm.noise.Spatial(0.3)),
    (lm.GaussianDropout(0.3), lm.noise.Gaussian(0.3)),
    (lm.AlphaDropout(0.3, alpha=2, scale=3), lm.noise.Alpha(0.3, alpha=2, scale=3)),
    (lm.GaussianNoise(0.3), lm.noise.Additive(0.3)),
]


@pytest.mark.parametrize(("layer", "noise"), CASES, ids=[layer.title for layer, _ in CASES])
def test_a_layer_is_its_noise_in_training_and_nothing_otherwise(layer, noise, rng):
    x = rng.normal(size=(4, 3, 5))
    y = traced(lambda x: layer.forward({}, x, Context(training=True)), x)
    np.testing.assert_array_equal(y, traced(lambda x: noise.perturb(x, Context()), x))
    assert layer.forward({}, x, Context()) is x


def test_a_percentage_is_refused_with_the_layers_name():
    with pytest.raises(ConfigError, match=r"Dropout 'thin': rate: .* below 1, not 20"):
        lm.Dropout(20, name="thin")
