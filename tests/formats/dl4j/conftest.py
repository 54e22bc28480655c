import pytest
from conformance.conftest import recorded as recorded
from formats.dl4j.models import entries_of

import lamina as lm


@pytest.fixture
def entries(tmp_path):
    """Those of a zip with 23 parameters, Adam's state and a normalizer, for a test to change."""
    normalizer = lm.Standardize(mean=(0, 1), std=(1, 2))
    layers = [lm.Dense(4, "tanh"), lm.Dense(1), lm.Output(3)]
    lm.Sequential(layers, 2, seed=0, normalizer=normalizer).export(tmp_path / "sound.zip")
    return entries_of(tmp_path / "sound.zip")
