"""A number that is the name of a class means that class, in every call."""

import numpy as np
import pytest

import lamina as lm

X = np.random.default_rng(0).normal(size=(24, 2))
INDICES = np.arange(24) % 3


def network(classes=None, layers=None, input=2):
    net = lm.Sequential(layers or [lm.Output(3)], input=input, seed=0, updater=lm.Sgd(0.1))
    net.schema = classes and lm.data.Schema.of_labels(classes)
    return net


def table(tmp_path, labels):
    rows = "".join(f"{a},{b},{label}\n" for (a, b), label in zip(X, labels, strict=True))
    (tmp_path / "t.csv").write_text("a,b,k\n" + rows)
    return lm.data.table(tmp_path / "t.csv", "k", task="classification")


class Own(lm.data.Dataset):
    def __init__(self, y):
        self.y = y

    def batches(self, *_, **__):
        return iter([lm.Batch(X, self.y)] * 3)


CALLS = {
    "fit": lambda net, y: net.fit(X, y, 2, 8).loss,
    "fit on a column": lambda net, y: net.fit(X, y[:, None].astype(np.float32), 2, 8).loss,
    "fit on examples": lambda net, y: net.fit(lm.data.from_arrays(X, y), epochs=2).loss,
    "fit on a stream": lambda net, y: net.fit([lm.Batch(X, y)] * 3).loss,
    "fit on an own dataset": lambda net, y: net.fit(Own(y)).loss,
    "validation": lambda net, y: net.fit(X, y, validation=(X, y)).val_loss,
    "validation share": lambda net, y: net.fit(X, y, validation=0.25).val_loss,
    "class_weight": lambda net, y: net.fit(X, y, class_weight={y[1]: 9}).loss,
    "balanced": lambda net, y: net.fit(X[:7], y[:7], class_weight="balanced").loss,
    "step": lambda net, y: [net.step(X[:2], y[:2]) for _ in range(3)],
    "layer step": lambda net, y: net[0].step(X, y),
    "loss": lambda net, y: net.loss(X, y),
    "loss of a list": lambda net, y: net.loss(X, y.tolist()),
    "loss by name": lambda net, y: net.loss(X, {"0": y}),
    "evaluate": lambda net, y: net.evaluate(X, y).confusion_matrix,
    "evaluate in batches": lambda net, y: net.evaluate(X, y, 5).confusion_matrix,
    "evaluate a stream": lambda net, y: net.evaluate(Own(y)).confusion_matrix,
    "compute_gradients": lambda net, y: net.compute_gradients(X, y),
    "input_gradient": lambda net, y: net.input_gradient(X, y),
}


@pytest.mark.parametrize("call", CALLS)
def test_every_call_takes_the_numbers_that_name_the_classes(call):
    named = CALLS[call](network(["1", "2", "3"]), INDICES + 1)
    np.testing.assert_allclose(named, CALLS[call](network(), INDICES), rtol=1e-6)


@pytest.mark.parametrize(
    ("classes", "labels"),
    [
        (["-1", "0", "1"], INDICES - 1),
        (["0.1", "0.2", "0.7"], np.float32([0.1, 0.2, 0.7])[INDICES]),
        (["01", "02", "03"], INDICES + 1),
        (["10", "20", "30"], INDICES * 10 + 10),
        (["10", "20", "30"], INDICES),
        (["a", "b", "c"], INDICES),
        (["1", "2", "3"], np.eye(3)[INDICES]),
    ],
)
def test_names_indices_and_rows_are_told_apart(classes, labels):
    assert network(classes).loss(X, labels) == pytest.approx(network().loss(X, INDICES))


@pytest.mark.parametrize(
    ("classes", "labels"), [(["1", "2", "3"], INDICES), (["10", "20", "30"], INDICES * 10)]
)
def test_a_number_that_could_mean_another_class_is_refused(classes, labels):
    with pytest.raises(lm.DataError, match="label 0 is none of the model's classes"):
        network(classes).fit(X, labels)


def test_a_single_sigmoid_takes_them_too():
    layers, second = [lm.Output(1, "sigmoid", loss="binary_cross_entropy")], INDICES % 2
    named = network(["-1", "1"], layers).evaluate(X, 2 * second - 1)
    plain = network(None, layers).evaluate(X, second)
    assert (named.loss, named.accuracy) == (plain.loss, plain.accuracy)


def test_labels_per_step_may_be_padded_or_ragged():
    x, y = X.reshape(8, 3, 2), INDICES.reshape(8, 3)
    mask = np.arange(3) < np.array([2, 3] * 4)[:, None]
    named, plain = (network(names, input=lm.Series(2)) for names in (["1", "2", "3"], None))
    expected = pytest.approx(plain.loss(x, y, mask=mask))
    assert named.loss(x, (y + 1) * mask, mask=mask) == expected
    cut = [[one[kept] for one, kept in zip(a, mask, strict=True)] for a in (x, y + 1)]
    assert named.loss(*cut) == expected


def test_the_batches_of_a_dataset_can_be_given_back(tmp_path):
    data = table(tmp_path, INDICES + 1)
    net, batch = network(["1", "2", "3"]), data.arrays()
    net.schema = data.schema
    assert batch.y.ravel().tolist() == INDICES.tolist()
    assert net.loss(batch) == pytest.approx(network().loss(X, INDICES))
    assert net.loss(batch.x[1:3], batch.y[1:3]) == pytest.approx(network().loss(X[1:3], [1, 2]))
    assert net.loss(batch.x, batch.y + 1) == net.loss(batch)
    assert net.evaluate(list(data.batches(5))).loss == pytest.approx(net.loss(batch))
    assert data.class_weights() == {1: 1, 2: 1, 3: 1}


def test_a_model_without_class_names_gets_the_numbers_themselves(tmp_path):
    some = INDICES % 2 + 1
    assert network().loss(table(tmp_path, some)) == pytest.approx(network().loss(X, some))
    regression, marks = network(None, [lm.Output(1, loss="mse")]), 2 * INDICES + 3
    assert regression.loss(table(tmp_path, marks)) == pytest.approx(regression.loss(X, marks))


@pytest.mark.parametrize("numbers", [(1, 2, 3), (-1, 0, 1), (3, 5, 9)])
def test_a_tables_numbers_name_the_classes_of_a_network_that_has_as_many(numbers, tmp_path):
    table(tmp_path, np.array(numbers)[INDICES])
    net, plain = network(), network()
    net.fit(tmp_path / "t.csv", "k", class_weight={numbers[0]: 5})
    plain.fit(X, INDICES, class_weight={0: 5})
    assert net.schema.classes == tuple(map(str, numbers))
    np.testing.assert_allclose(net.params, plain.params, atol=1e-6)
    assert net.loss(tmp_path / "t.csv") == pytest.approx(plain.loss(X, INDICES))


def test_an_array_of_numbered_classes_is_refused_with_the_way_to_name_them():
    with pytest.raises(lm.DataError, match=r"y has 3 .*Schema\.of_labels\(y\)"):
        network().fit(X, INDICES + 1)


@pytest.mark.parametrize("form", ["numbers", "rows", "uneven numbers", "uneven names"])
def test_a_schema_reads_a_class_for_each_step(form):
    x, indices = list(X.reshape(8, 3, 2)), list(INDICES.reshape(8, 3) % 2)
    if "uneven" in form:
        x[0], indices[0] = x[0][:2], indices[0][:2]
    y = [np.eye(3)[one] if form == "rows" else one + 1 for one in indices]
    y = [one.astype(str).tolist() for one in y] if "names" in form else y
    net, plain = (network(names, input=lm.Series(2)) for names in (["1", "2", "3"], None))
    assert net.loss(net.schema.read(x, y)) == pytest.approx(plain.loss(x, indices))


def test_uneven_series_take_a_name_for_each_step():
    x, net, plain = [X[:2], X[2:5]], network(input=lm.Series(2)), network(input=lm.Series(2))
    net.fit(x, [["verb", "noun"], ["det", "noun", "verb"]])
    plain.fit(x, [[2, 1], [0, 1, 2]])
    assert net.schema.classes == ("det", "noun", "verb")
    np.testing.assert_array_equal(net.params, plain.params)
