import numpy as np
import pytest
from training.watchers import At, crash, small, table

import lamina as lm

X, Y = table()


def test_it_saves_after_each_epoch_and_every_few_updates(checkpoint):
    class Reading(lm.Listener):
        def on_step(self, net, logs):
            saved.append(lm.load(checkpoint).iteration if checkpoint.exists() else None)

    saved = []
    small().fit(X, Y, 2, 8, listeners=[lm.Checkpoint(checkpoint, every=3), Reading()])
    assert saved == [None, None, None, 3, 3, 5, 6, 6, 6, 9]


def test_it_saves_when_truncation_jumps_over_the_update_that_is_due(checkpoint):
    net = lm.Sequential([lm.Output(1, loss="mse")], lm.Series(1), truncate=2)
    x, listeners = np.ones((9, 6, 1)), [lm.Checkpoint(checkpoint, every=4), At(3, crash)]
    with pytest.raises(RuntimeError):
        net.fit(x, x, batch_size=1, listeners=listeners)
    assert lm.load(checkpoint).iteration == 6


@pytest.mark.parametrize(("name", "message"), [("no/run", "does not exist"), ("", "is a folder")])
def test_an_impossible_path_is_refused_before_training(name, message, tmp_path):
    net = small()
    with pytest.raises(lm.ConfigError, match=message):
        net.fit(X, Y, listeners=[lm.Checkpoint(tmp_path / name)])
    assert net.iteration == 0


def test_a_network_that_cannot_be_saved_trains_with_a_warning(checkpoint):
    net = small(lm.ActivationLayer(lambda x: 2 * x))
    with pytest.warns(UserWarning, match="No checkpoint.*lambda") as caught:
        net.fit(X, Y, listeners=[lm.Checkpoint(checkpoint)])
    assert (net.epoch, checkpoint.exists(), caught[0].filename) == (1, False, __file__)
