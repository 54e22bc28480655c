"""Every model among the reference data opens and predicts, or says why it cannot."""

import csv
import re
import zipfile

import numpy as np
import pytest
from formats.dl4j.models import CustomLayer, load_quietly

import lamina as lm


@pytest.fixture(scope="module")
def published(shared):
    """The index's row for each of the users' models, by its path."""
    with (shared / "dl4j/wild/index.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert len(rows) >= 24
    return {shared / "dl4j/wild" / row["file"]: row for row in rows}


def example_for(net, row, rng):
    if row["input"]:
        return rng.random((2, *map(int, row["input"].split(","))))
    return {name: rng.random((2, given.step.size, 5)) for name, given in net.inputs.items()}


def as_dict(net, outputs):
    return outputs if isinstance(outputs, dict) else {net.outputs[0]: outputs}


def test_users_models_predict_and_survive_each_format(published, tmp_path, rng):
    for path, row in published.items():
        net = load_quietly(path)
        assert net.params.size == int(row["parameters"]), path.name
        x = example_for(net, row, rng)
        expected = as_dict(net, net.predict(x))
        for copy in (tmp_path / "copy.zip", tmp_path / "copy.lamina"):
            net.export(copy)
            again = load_quietly(copy)
            assert again.iteration == net.iteration
            for name, output in as_dict(again, again.predict(x)).items():
                assert np.isfinite(output).all()
                np.testing.assert_allclose(output, expected[name], 1e-5, 1e-6, err_msg=path.name)


def test_users_models_go_on_training(published, rng):
    for path, row in published.items():
        net = load_quietly(path)
        x = example_for(net, row, rng)
        y = {name: np.flip(y, axis=1) for name, y in as_dict(net, net.predict(x)).items()}
        before = net.params.copy()
        if "custom-schedule" in path.name:
            with pytest.raises(lm.FormatError, match="TicTacToeLearningShedule"):
                net.step(x, y)
        else:
            net.step(x, y)
            assert np.isfinite(net.params).all(), path.name
            assert (net.params != before).any(), path.name


def test_users_mnist_models_score_as_their_index_says(published, shared):
    x = lm.data.read_idx(shared / "mnist/t10k-images-idx3-ubyte.gz")[:1000] / 255
    y = lm.data.read_idx(shared / "mnist/t10k-labels-idx1-ubyte.gz")[:1000]
    scored = {path: row for path, row in published.items() if row["mnist_correct"]}
    assert len(scored) >= 5
    for path, row in scored.items():
        classes = lm.load(path).predict(x.reshape(1000, *map(int, row["input"].split(","))))
        assert (classes.argmax(axis=1) == y).sum() == int(row["mnist_correct"]), path.name


def test_each_fixture_predicts_or_says_what_it_lacks(shared):
    models = sorted(filter(zipfile.is_zipfile, (shared / "dl4j/fixtures").rglob("*.*")))
    assert len(models) >= 42
    for path in models:
        if re.search("(050|071|080).*CNN", path.name):
            with pytest.raises(
                lm.FormatError, match=r"layer 2.*takes \(batch, 2028\), but it gets"
            ):
                lm.load(path)
            continue
        if "Custom" in path.name:
            with pytest.raises(lm.FormatError, match=r'custom=\{".*CustomLayer": CustomLayer\}'):
                lm.load(path)
        net = load_quietly(path, {"CustomLayer": CustomLayer})
        (shape,) = (given.shape.outside for given in net.inputs.values())
        free = 8 if "3d" in str(path) else 28
        x = np.full([2, *(size or free for size in shape)], 1e-3)
        assert np.isfinite(net.predict(x)).all(), path


def test_a_users_model_is_fine_tuned_and_handed_back(shared, tmp_path):
    x = lm.data.read_idx(shared / "mnist/t10k-images-idx3-ubyte.gz")[:300].reshape(300, -1) / 255
    odd = lm.data.read_idx(shared / "mnist/t10k-labels-idx1-ubyte.gz")[:300] % 2
    original = lm.load(shared / "dl4j/wild/braeunlich__anagnostes__mnist.zip")
    net = original.freeze(range(5)).replace(5, lm.Output(2, updater=lm.Adam(0.01)))
    net.fit(x[:200], odd[:200], epochs=3)
    net.export(tmp_path / "odd.zip")
    again = lm.load(tmp_path / "odd.zip")
    np.testing.assert_array_equal(again[4].params, original[4].params)
    assert again.evaluate(x[200:], odd[200:]).accuracy > 0.9
