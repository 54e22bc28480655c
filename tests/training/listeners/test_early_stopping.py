import math

import numpy as np
import pytest
from training.watchers import Keep, small, table

import lamina as lm

X, Y = table()


class Script(lm.Listener):
    """Logs the given values, one an epoch."""

    def __init__(self, name, values):
        self.name, self.values = name, values

    def on_epoch(self, net, logs):
        logs[self.name] = self.values[logs["epoch"] - 1]


@pytest.mark.parametrize(
    ("options", "values", "best", "last"),
    [
        ({"monitor": "val_loss"}, [5, 3, 4, 3, 1], 2, 4),
        ({"monitor": "val_loss"}, [5, 6, 4, 7, 8], 3, 5),
        ({"monitor": "val_rmse"}, [5, 4, 6], 2, 3),
        ({"monitor": "val_accuracy"}, [1, 3, 2, 2, 9], 2, 4),
        ({"monitor": "own", "mode": "min"}, [1, 3, 2, 0], 1, 3),
        ({"monitor": "val_loss", "min_delta": 1}, [5, 4.5, 4.1, 0], 1, 3),
        ({"monitor": "val_loss"}, [math.nan, 2, math.nan, math.nan, 1], 2, 4),
    ],
)
def test_it_stops_and_ends_on_the_best_epoch(options, values, best, last):
    net, kept, stopping = small(), Keep(), lm.EarlyStopping(patience=2, **options)
    listeners = [kept, Script(options["monitor"], values), stopping]
    history = net.fit(X, Y, epochs=len(values), listeners=listeners)
    assert (len(history.loss), stopping.best_epoch, stopping.best) == (last, best, values[best - 1])
    np.testing.assert_array_equal(net.params, kept.epoch_params[best - 1])
    np.testing.assert_array_equal(kept.last_params, net.params)


def test_it_can_leave_the_last_weights_and_serve_another_run():
    stopping = lm.EarlyStopping(patience=1, restore=False)
    for values in ([1, 2, 3], [9, 8, 9, 9]):
        net, kept = small(), Keep()
        net.fit(X, Y, len(values), listeners=[kept, Script("val_loss", values), stopping])
        assert len(kept.epochs) == len(values) - 1
        np.testing.assert_array_equal(net.params, kept.epoch_params[-1])


@pytest.mark.parametrize(
    ("monitor", "hint"), [("val_loss", "Give fit validation data"), ("los", "Did you mean 'loss'")]
)
def test_a_value_that_is_not_logged_is_named(monitor, hint):
    with pytest.raises(lm.ConfigError, match=hint):
        small().fit(X, Y, listeners=[lm.EarlyStopping(monitor)])
