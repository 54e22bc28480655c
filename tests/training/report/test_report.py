import shutil

import numpy as np
import pytest
from training.report.pages import Page
from training.watchers import At, Keep, crash, ctrl_c, small, table

import lamina as lm
from lamina.training.report.recorder import MOST_POINTS

X, Y = table()
RATIOS = "Update-to-parameter ratio"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.html"


def test_it_shows_the_runs_own_numbers_and_does_not_change_them(path):
    net, plain, kept, held_out = small().freeze(0), small().freeze(0), Keep(), table(30, seed=2)
    history = net.fit(X, Y, 3, 8, validation=held_out, listeners=[lm.Report(path), kept])
    assert history == plain.fit(X, Y, 3, 8, validation=held_out)

    page = Page.at(path)
    losses = page.traces("Loss")
    assert losses["validation"]["y"] == pytest.approx(history.val_loss, rel=1e-5)
    assert losses["updates"]["y"] == pytest.approx([one["loss"] for one in kept.steps], rel=1e-5)
    assert losses["updates"]["x"] == pytest.approx(np.arange(1, 16) / 5)
    assert page.traces("Validation")["f1"]["y"] == pytest.approx(history.val_f1, rel=1e-5)

    w = np.array([kept.first_params, *kept.step_params])[:, 30:48]
    ratios = np.abs(np.diff(w, axis=0)).mean(axis=1) / np.abs(w[:-1]).mean(axis=1)
    assert list(page.traces(RATIOS)) == ["1 Output"]
    assert page.traces(RATIOS)["1 Output"]["y"] == pytest.approx(ratios, rel=1e-4)

    histograms = [chart["data"][0]["y"] for chart in page.charts("Network")]
    spreads = [net.param_table["0_W"], w[-1], w[-1] - w[-2]]
    assert histograms == [np.histogram(values, 36)[0].tolist() for values in spreads]
    assert page.cards["Network"].count("<mark>frozen") == 1
    assert page.confusion_matrix() == net.evaluate(*held_out).confusion_matrix.tolist()
    assert page.traces("Memory plan")[None]["x"][:-1] == list(net.memory(8).values())


def test_it_is_refreshed_while_the_run_lasts(path):
    pages, reading = [], lambda: pages.append(Page.at(path))
    small().fit(X, Y, 2, 20, listeners=[lm.Report(path, refresh=0), At(3, reading)])
    small().fit(X, Y, 2, 20, listeners=[lm.Report(path, refresh=3600), At(3, reading)])
    reading()
    assert [len(page.traces("Loss")["updates"]["y"]) for page in pages] == [3, 1, 4]
    assert ['"refresh"' in page.markup for page in pages] == [True, True, False]
    assert "running, in epoch 2 of 2" in pages[0].markup
    assert [one.name for one in path.parent.iterdir()] == ["run.html"]


def test_a_long_run_keeps_a_bounded_curve_of_means(path):
    kept = Keep()
    small().fit(X, Y, epochs=25, batch_size=1, listeners=[lm.Report(path), kept])
    means = np.reshape([logs["loss"] for logs in kept.steps], (-1, 4)).mean(axis=1)
    assert len(means) < MOST_POINTS
    assert Page.at(path).traces("Loss")["updates"]["y"] == pytest.approx(means, rel=1e-5)
    before, after = (params[:24] for params in kept.step_params[-2:])
    last = Page.at(path).traces(RATIOS)["0 Dense"]["y"][-1]
    assert last == pytest.approx(np.abs(after - before).sum() / np.abs(before).sum(), rel=1e-4)


def test_a_resumed_run_gives_the_unbroken_runs_page(path, checkpoint):
    def run(*listeners, resume=None):
        listeners = [lm.Report(path), *listeners]
        small().fit(X, Y, 3, 8, validation=0.2, listeners=listeners, resume=resume)
        return Page.at(path).markup

    unbroken = run()
    with pytest.raises(KeyboardInterrupt):
        run(lm.Checkpoint(checkpoint), At(6, ctrl_c))
    assert "interrupted" in Page.at(path).markup
    assert run(resume=checkpoint) == unbroken


def test_it_ends_on_the_weights_that_early_stopping_restores(path):
    net, wrong = small(), (X, (Y + 1) % 3)
    history = net.fit(X, Y, 9, validation=wrong, listeners=[lm.EarlyStopping(), lm.Report(path)])
    assert history.val_accuracy[-1] != net.evaluate(*wrong).accuracy
    assert Page.at(path).confusion_matrix() == net.evaluate(*wrong).confusion_matrix.tolist()


def test_a_saved_model_is_reported_with_the_run_that_it_remembers(path, checkpoint):
    history = small().fit(X, Y, 2, listeners=[lm.Report(path), lm.Checkpoint(checkpoint)])
    during, net = Page.at(path), lm.load(checkpoint)
    lm.Report(path).write(net, X[:9], Y[:9])
    after = Page.at(path)
    assert after.traces("Loss")["training"]["y"] == pytest.approx(history.loss, rel=1e-5)
    assert after.traces(RATIOS) == during.traces(RATIOS)
    assert (np.sum(during.confusion_matrix()), np.sum(after.confusion_matrix())) == (40, 9)


def test_an_untrained_network_without_parameters_has_a_page(path):
    lm.Report(path).write(lm.Sequential([lm.GlobalAvgPool()], lm.Series(2)))
    assert "GlobalAvgPool" in Page.at(path).cards["Network"]


def test_each_output_of_a_graph_on_ragged_series_is_evaluated(path, rng):
    nodes = {
        "rnn": (lm.LastTimeStep(lm.LSTM(3)), "x"),
        "kind": (lm.Output(3), "rnn"),
        "size": (lm.Output(1, loss="mse"), "rnn"),
    }
    net = lm.Graph({"x": lm.Series(2)}, nodes, ["kind", "size"])
    series = [rng.normal(size=(2 + n % 5, 2)) for n in range(40)]
    net.fit(series, {"kind": Y, "size": X[:, 0]}, validation=0.25, listeners=[lm.Report(path)])
    page = Page.at(path)
    assert np.sum(page.confusion_matrix("Confusion matrix of kind")) == 10
    assert "rmse" in page.cards["Metrics of size"]
    assert "length 6" in page.cards["Memory plan"]


def test_pretraining_is_reported(path):
    history = lm.Sequential([lm.VAE(2, (3,), (3,))], 4).pretrain(X > 0, listeners=[lm.Report(path)])
    assert Page.at(path).traces("Loss")["training"]["y"] == pytest.approx(history.loss, rel=1e-5)


def test_generators_are_left_for_the_run(path):
    data, held_out = ((lm.Batch(X, Y) for _ in range(3)) for _ in range(2))
    net = small()
    history = net.fit(data, validation=held_out, listeners=[lm.Report(path, refresh=0)])
    assert (net.iteration, history.val_loss) == (3, [pytest.approx(net.loss(X, Y))])


def test_a_failure_is_reported_and_still_raised(path):
    with pytest.raises(RuntimeError):
        small().fit(X, Y, listeners=[lm.Report(path), At(2, crash)])
    assert "failed: power cut" in Page.at(path).markup
    unstable = lm.Sequential([lm.Output(1, loss="mse")], 4, updater=lm.Sgd(1.0))
    with pytest.raises(lm.DivergedError):
        unstable.fit(X * 1e3, X[:, 0], 9, listeners=[lm.Report(path, refresh=0)])
    assert "failed: Training diverged" in Page.at(path).markup


def test_a_folder_that_is_missing_is_refused_and_one_that_vanishes_only_warns(tmp_path):
    folder, net = tmp_path / "pages", small()
    listeners = [lm.Report(folder / "run.html"), At(1, lambda: shutil.rmtree(folder))]
    with pytest.raises(lm.ConfigError, match="does not exist"):
        net.fit(X, Y, listeners=listeners)
    folder.mkdir()
    with pytest.warns(UserWarning, match="was not written"):
        net.fit(X, Y, listeners=listeners)
    assert net.epoch == 1
