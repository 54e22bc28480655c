import struct

import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event, SessionLog
from training.watchers import At, Keep, crash, small, table

import lamina as lm

X, Y = table()


def events(folder):
    """Each record is a length, its checksum, an event, and its checksum."""
    for path in sorted(folder.glob("events.*")):
        content = path.read_bytes()
        while content:
            (size,) = struct.unpack_from("<Q", content)
            yield Event.FromString(content[12 : 12 + size])
            content = content[16 + size :]


def logged(folder, tag):
    return {e.step: v for e in events(folder) for v in e.summary.value if v.tag == tag}


def scalars(folder, tag):
    return {step: value.simple_value for step, value in logged(folder, tag).items()}


def test_it_logs_losses_metrics_and_histograms(tmp_path):
    net, kept = small().freeze(0), Keep()
    listeners = [lm.TensorBoard(tmp_path / "new", every=4), kept]
    history = net.fit(X, Y, 2, 8, validation=(X, Y), listeners=listeners)
    losses = [logs["loss"] for logs in kept.steps]
    expected = {4: np.mean(losses[:4]), 8: np.mean(losses[4:8])}
    assert scalars(tmp_path / "new", "step/loss") == pytest.approx(expected)
    expected = dict(zip([5, 10], history.val_accuracy, strict=True))
    assert scalars(tmp_path / "new", "epoch/val_accuracy") == pytest.approx(expected)
    spread, weights = logged(tmp_path / "new", "parameters/1_W")[10].histo, net.param_table["1_W"]
    assert (spread.num, spread.min, spread.max) == (18, weights.min(), weights.max())
    assert not logged(tmp_path / "new", "parameters/0_W")


def test_a_resumed_run_keeps_the_old_events_and_hides_those_that_it_repeats(tmp_path, checkpoint):
    board = lm.TensorBoard(tmp_path, every=1)
    with pytest.raises(RuntimeError):
        small().fit(X, Y, 2, 8, listeners=[board, lm.Checkpoint(checkpoint), At(8, crash)])
    small().fit(X, Y, 2, 8, listeners=[board], resume=checkpoint)
    assert list(scalars(tmp_path, "step/loss")) == list(range(1, 11))
    assert [e.step for e in events(tmp_path) if e.session_log.status == SessionLog.START] == [1, 6]


def test_each_pretrained_layer_has_a_run_of_its_own(tmp_path):
    net = lm.Sequential([lm.AutoEncoder(3, name="../up"), lm.AutoEncoder(2)], 4)
    history = net.pretrain(X, listeners=[lm.TensorBoard(tmp_path)])
    found = [scalars(tmp_path / f"pretrain-{i}", "epoch/loss")[2] for i in (0, 1)]
    assert found == pytest.approx(history.loss)
