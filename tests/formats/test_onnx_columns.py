"""Table models with their encoding inside, run in ONNX Runtime on raw rows."""

import datetime

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest

import lamina as lm
from lamina.data.ngrams import Terms
from lamina.data.tables.columns import Category, Date, FreeText, IndexedCategory, Number
from lamina.data.tables.reader import TableSchema

START = datetime.datetime(1970, 1, 1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.onnx"


def outputs(net, path, records):
    net.export(path, columns=True)
    onnx.checker.check_model(path, full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session, feed = onnxruntime.InferenceSession(path, settings), {}
    for given in session.get_inputs():
        cells = [record[given.name] for record in records]
        if given.type == "tensor(string)":
            feed[given.name] = np.array([cell or "" for cell in cells], object)
        else:
            cells = [(c - START).total_seconds() if type(c) is type(START) else c for c in cells]
            feed[given.name] = np.array(cells, np.float64)
    return session.run(None, feed)[0]


def passing(*columns):
    """A network whose outputs are its features."""
    schema = TableSchema(columns, fill=True)
    net = lm.Sequential([lm.Flatten()], len(schema.features))
    net.schema = schema
    return net


def test_each_kind_of_column_gives_its_features(rng, path):
    net = passing(
        Number("input", 3.5, flag=True),
        Number("größe / m²", -1.0, lenient=True),
        Date("opened", 19000.0, flag=True, cycles=("season", "weekday", "hour")),
        Category("kind", ("12", "car", "New York", "mPa", "AA", "aa")),
        IndexedCategory("shop", ("3", "north", "south")),
    )
    midnights = [START + datetime.timedelta(days) for days in range(-11, 9)]
    moments = [START + datetime.timedelta(seconds=int(s)) for s in rng.integers(-2e9, 2e9, 40)]
    cells = {
        "input": [None, 0.0, -2.5, 7.0],
        "größe / m²": [None, np.inf, 4.0],
        "opened": [None, *midnights, *moments],
        "kind": [None, "12.0", "CAR", " car", "Car.", "new york", "MPa", "mPa", "AA", "Aa", "bus"],
        "shop": [None, "3", "South", "north", "east"],
    }
    records = [{name: some[row % len(some)] for name, some in cells.items()} for row in range(61)]
    np.testing.assert_allclose(outputs(net, path, records), net.predictor()(records), atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*filled in")
@pytest.mark.parametrize("label", ["status", "price"])
def test_the_default_model_gives_its_predictions(rng, path, label):
    records = [
        {
            "serial": 1.7e9 + rng.normal(0, 50),
            "rate": None if row % 7 == 0 else rng.normal(),
            "purpose": ["car", "house", None][row % 3],
            "shop": f"shop {row % 40}",
            "opened": START + datetime.timedelta(19000 + int(rng.integers(900))),
            label: ["good", "bad"][row % 2] if label == "status" else 100 * rng.normal(),
        }
        for row in range(160)
    ]
    net = lm.train(pd.DataFrame(records), label=label, epochs=1)
    assert {type(one) for one in net.schema.columns} == {Number, Date, Category, IndexedCategory}
    records[1] |= {"purpose": "boat", "shop": "new", "opened": None, "serial": None}
    expected = net.predictor()(records)
    np.testing.assert_allclose(outputs(net, path, records), expected, rtol=1e-4, atol=1e-4)
    with pytest.raises(lm.FormatError):
        lm.load(path)


def test_what_cannot_be_encoded_is_refused_by_name(path):
    text = FreeText("remarks", Terms.of_texts(["a b", "a c"]), 2)
    with pytest.raises(lm.FormatError, match="'remarks' is free text"):
        passing(Number("size"), text).export(path, columns=True)
    with pytest.raises(lm.FormatError, match="'output' cannot name an input"):
        passing(Number("output")).export(path, columns=True)
    with pytest.raises(lm.ConfigError, match="trained on a table"):
        lm.Sequential([lm.Dense(2)], 2).export(path, columns=True)
    with pytest.raises(lm.ConfigError, match=r"\.onnx"):
        passing(Number("size")).export(path.with_suffix(".zip"), columns=True)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (("00000", "02139", "10001"), [0, 1, 1, 1, 2, None, None]),
        (("0", "02139", "10001"), [0, None, None, 1, 2, None, None]),
    ],
)
def test_codes_of_one_length_are_known_without_their_zeros(path, values, expected):
    net = lm.Sequential([lm.Dense(3, "identity", bias=False)], input=3)
    net[0].param_table["W"][...] = np.eye(3)
    net.schema = TableSchema(targets=(), columns=(Category("zip", values),), fill=True)
    cells = [0, 2139, 2139.0, "02139", 10001, "002139", 213]
    rows = [[at == index for at in range(3)] for index in expected]
    records = [{"zip": cell} for cell in cells]
    np.testing.assert_array_equal(np.concatenate([*map(net.predictor(), records)]), rows)
    np.testing.assert_array_equal(outputs(net, path, [{"zip": str(one)} for one in cells]), rows)
    with pytest.warns(UserWarning, match="1 in 'zip'" if expected[1] else "2 in 'zip'"):
        found = net.predict(pd.DataFrame({"zip": [2139, 213]}))
    np.testing.assert_array_equal(found, [rows[1], rows[-1]])
