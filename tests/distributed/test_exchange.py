"""What goes into the exchanged vector. No cluster is needed."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lamina as lm
from lamina.distributed.exchange import GradientExchange, ParameterExchange


def network(width=4):
    layers = [lm.Dense(width), lm.Frozen(lm.Dense(width)), lm.BatchNorm(), lm.Output(1, loss="mse")]
    return lm.Sequential(layers, input=3, seed=0)


def test_frozen_gradients_are_not_sent(rng):
    net = network()
    net.compute_gradients(rng.normal(size=(8, 3)), rng.normal(size=8))
    sent, tables = GradientExchange(net._network).packed(), net.gradient_table
    trained = [net[0].gradients, tables["2_gamma"], tables["2_beta"], net[3].gradients]
    assert_array_equal(sent[:-8], np.concatenate(trained))
    assert sent[-8:].all()  # The changes to batch norm's means and variances.


def test_frozen_parameters_and_their_updater_state_are_not_sent():
    net = network()
    sent, trained = ParameterExchange(net._network).packed(), np.r_[0:16, 36:57]
    assert_array_equal(sent[: len(trained)], net.params[trained])
    assert len(sent) == 3 * len(trained)  # Adam keeps two numbers for each.


@pytest.mark.parametrize(
    ("inputs", "workers", "shards"), [(3, 8, 1), (800, 8, 3), (3000, 2, 2), (800, 2, 0)]
)
def test_a_vector_has_a_shard_for_each_worker_unless_they_would_be_small(inputs, workers, shards):
    net = lm.Sequential([lm.Output(256, loss="mse")], input=inputs)  # A KiB for each input.
    assert GradientExchange(net._network).shard_count(workers) == shards
