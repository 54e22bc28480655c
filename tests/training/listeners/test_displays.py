"""The history, the progress bar, and what a notebook shows."""

import pickle

import pandas as pd
import pytest
from IPython.core.formatters import DisplayFormatter
from training.watchers import small, table

import lamina as lm

X, Y = table()


def test_a_history_is_a_plain_dict_that_prints_as_a_table():
    history = small().fit(X, Y, epochs=2)
    assert (
        str(history).split()
        == f"epoch loss 1 {history.loss[0]:.4f} 2 {history.loss[1]:.4f}".split()
    )
    assert pickle.loads(pickle.dumps(history)) == history
    assert pd.DataFrame(history)["loss"].tolist() == history.loss
    with pytest.raises(AttributeError, match="It has: loss"):
        _ = history.val_loss


def test_progress_is_a_line_an_epoch_on_standard_error_and_only_if_wanted(capsys):
    small().fit(X, Y)
    assert capsys.readouterr() == ("", "")
    history = small().fit(X, Y, epochs=2, validation=(X, Y), progress=True)
    out, err = capsys.readouterr()
    assert not out
    assert err.splitlines()[1] == (
        f"epoch 2/2  loss {history.loss[1]:.4f}  val_loss {history.val_loss[1]:.4f}  "
        f"val_accuracy {history.val_accuracy[1]:.4f}"
    )


def test_a_notebook_shows_tables_in_which_names_stay_text():
    net = lm.Sequential([lm.Output(2, name="<i>")], 4)
    labels = ["<i>" if y else "b" for y in Y]
    history = net.fit(X, labels)
    shown = {
        "&lt;i&gt;": [net, net.summary(), net.evaluate(X, labels), net.profile(X)],
        f"{history.loss[0]:.4f}": [history],
        "activations": [net.memory(8)],
    }
    for text, things in shown.items():
        for thing in things:
            page = DisplayFormatter().format(thing)[0]["text/html"]
            assert "<table>" in page and text in page and "<i>" not in page
