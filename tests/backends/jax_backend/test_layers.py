"""Every layer on the JAX backend, against the NumPy one."""

from dataclasses import dataclass

import numpy as np
import pytest
from layers.harness import all_cases, has_loss

from lamina import Batch
from lamina.execution.feed import Field
from lamina.execution.tasks import Gradients, Predict
from lamina.execution.updates.trainer import trainer_of
from lamina.network.inputs import Input

pytestmark = pytest.mark.usefixtures("quick_compiler")

CASES = all_cases()


@dataclass(frozen=True)
class Everything(Gradients):
    """Gradients and predictions in one program, since compiling is what takes the time."""

    def build(self, trace):
        super().build(trace)
        Predict().build(trace)


def has_series(case):
    inputs = case.input.values() if isinstance(case.input, dict) else [case.input]
    return any(Input.of(given).shape.series for given in inputs)


def padding_masks(net, x):
    shapes, given = net._network.blueprint.shapes, x if isinstance(x, dict) else {"input": x}
    return {
        name: np.arange(array.shape[shapes[name].time_axis]) != np.arange(len(array))[:, None]
        for name, array in given.items()
        if shapes[name].series
    }


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_agrees_with_numpy(case, every_device, rng):
    """The batch of four is uneven on three devices, and series are masked."""
    assert_agrees(case, rng, masked=True)


@pytest.mark.parametrize("case", [*filter(has_series, CASES)], ids=lambda case: case.name)
def test_agrees_with_numpy_without_masks(case, rng):
    assert_agrees(case, rng, masked=False)


def assert_agrees(case, rng, masked):
    oracle, x = case.build(backend="numpy"), case.inputs()
    mask = padding_masks(oracle, x) or None if masked else None
    task = Everything("labels" if has_loss(oracle) else "epsilon")
    y = case.labels(oracle, x) if has_loss(oracle) else None
    feed = trainer_of(oracle._network, task).feed(Batch(x, y, mask))
    if not has_loss(oracle):
        feed[Field("epsilon", *oracle.outputs)] = rng.normal(size=oracle.predict(x).shape)

    def results(net):
        loss, outputs = trainer_of(net._network, task).gradients(feed)
        return outputs | {"loss": loss, "gradients": net._network.work}

    found = results(case.build(backend="jax"))
    for name, expected in results(oracle).items():
        np.testing.assert_allclose(found[name], expected, 1e-9, 1e-10, err_msg=name)
