import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from training.watchers import At, Keep, ctrl_c, small, table

import lamina as lm

X, Y = table()


def test_ctrl_c_inside_a_step_lets_that_step_finish_and_leaves_a_checkpoint(checkpoint):
    class Interrupting(lm.Activation):
        traceable = False

        def forward(self, x):
            if armed and net.iteration == 3:
                armed.clear()
                ctrl_c()
            return x

        def backward(self, x, epsilon):
            return epsilon

    armed, kept = [], Keep()
    small(lm.ActivationLayer(Interrupting())).fit(X, Y, batch_size=8, listeners=[kept])
    net, armed = small(lm.ActivationLayer(Interrupting())), [True]
    with pytest.raises(KeyboardInterrupt):
        net.fit(X, Y, epochs=9, batch_size=8, listeners=[lm.Checkpoint(checkpoint)])
    for one in (net, lm.load(checkpoint, custom={"Interrupting": Interrupting})):
        assert one.iteration == 4
        np.testing.assert_array_equal(one.params, kept.step_params[3])
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_does_not_wait_for_validation(checkpoint):
    def batches():
        ctrl_c()
        pytest.fail("validation went on")
        yield

    with pytest.raises(KeyboardInterrupt):
        small().fit(X, Y, validation=batches(), listeners=[lm.Checkpoint(checkpoint)])
    options = {"epochs": 2, "validation": (X, Y)}
    assert small().fit(X, Y, **options, resume=checkpoint) == small().fit(X, Y, **options)


def test_a_second_ctrl_c_is_immediate_and_spares_the_last_checkpoint(checkpoint):
    def twice():
        ctrl_c()
        ctrl_c()
        pytest.fail("the listener went on")

    with pytest.raises(KeyboardInterrupt):
        small().fit(X, Y, 3, 8, listeners=[At(7, twice), lm.Checkpoint(checkpoint)])
    assert lm.load(checkpoint).iteration == 5


def test_a_program_keeps_its_own_handler():
    caught = []
    signal.signal(signal.SIGINT, lambda *_: caught.append(True))
    history = small().fit(X, Y, epochs=2, listeners=[At(1, ctrl_c)])
    assert (caught, len(history.loss)) == ([True], 2)


def test_fit_runs_in_any_thread():
    with ThreadPoolExecutor() as pool:
        assert pool.submit(small().fit, X, Y).result() == small().fit(X, Y)
