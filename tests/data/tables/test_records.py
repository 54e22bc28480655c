"""A predictor's records give what a file with the same cells gives."""

import csv
import datetime
import random
import warnings

import numpy as np
import pytest

import lamina as lm
from lamina.data.ngrams import Terms
from lamina.data.tables.columns import Category, Date, FreeText, IndexedCategory, Number
from lamina.data.tables.reader import TableSchema
from lamina.data.tables.records import FEW_ROWS, encode_records

WORDS = [
    "late",
    "Broken",
    "good",
    "parcel",
    "très",
    "bien",
    "很好",
    "12",
    "!",
    "don't",
    "\U0001f600",
]
BLANKS = [None, "", " ", "NA", "n/a", "?", float("nan")]
NUMBERS = [0, -7, 2.5, 1e-7, 10**20, True, np.float64(0.25), np.int64(3), "12", " 3.25 ", "-0.5"]
SPELT = ["1e3", "$1,200.50", "15%", "(3.50)", "1 234", "007", "0.125", "TRUE", "1.234", "1,234"]
DATES = ["2024-02-29", "2021-03-04 17:30", "1960-05-06T01:02:03+02:00", "4 Mar 2021", "31/01/22"]
MOMENTS = [datetime.date(2023, 1, 2), datetime.datetime(2020, 5, 6, 7, 8), "01/02/2024", 45000]
CELLS = {
    "amount": [*NUMBERS, *SPELT, "2,5"],
    "loose": [*NUMBERS, "many", "inf"],
    "weight": [4, "5 kg", "250g", "2.5 kg"],
    "opened": [*DATES, *MOMENTS],
    "kind": ["car", "CAR", " house.", "mPa", "MPa", "boat", 12, 12.0, "12,0", "/etc/passwd"],
    "shop": ["north", "South", "3", 3, "elsewhere"],
}
FAULTS = ["abc", "3 miles", "1_2", float("inf"), "13/13/2024"]


def sentence(choose, most=12):
    return " ".join(choose.choices(WORDS, k=choose.randint(0, most)))


def schema_of(decimal=".", order="day-first", fill=True):
    choose = random.Random(0)
    columns = (
        Number("amount", 3.5, flag=True, decimal=decimal),
        Number("loose", -1.0, lenient=True),
        Number("weight", 2.0, units=(("kg", 1.0), ("g", 0.001))),
        Date("opened", 19000.0, flag=True, order=order, cycles=("season", "weekday", "hour")),
        Category("kind", ("12", "car", "house", "mPa")),
        IndexedCategory("shop", ("3", "north", "south")),
        FreeText("note", Terms.of_texts([sentence(choose) for _ in range(30)], 200), 24),
    )
    return TableSchema(columns, fill=fill, separator=",")


def record_of(choose):
    record = {"id": 5, "note": choose.choice([None, sentence(choose), sentence(choose, 400)])}
    for name, cells in CELLS.items():
        (kind,) = choose.choices([cells, BLANKS, FAULTS], [40, 5, 1])
        record[name] = choose.choice(kind)
    return record


def written(records, path):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(records[0]))
        writer.writeheader()
        writer.writerows(records)
    return path


def outcome(read, *arguments):
    try:
        return read(*arguments)
    except lm.DataError as error:
        return str(error).partition(", column ")[2]


def by_reader(schema, source):
    with warnings.catch_warnings(action="ignore"):
        return schema.load(source, labels=False).arrays().x


@pytest.mark.parametrize(
    "options", [{}, {"decimal": ",", "order": "month-first"}, {"order": None}, {"fill": False}]
)
def test_records_give_what_the_file_gives(options, tmp_path):
    schema, choose, refused = schema_of(**options), random.Random(1), []
    for _ in range(60):
        records = [record_of(choose) for _ in range(choose.choice([1, 1, 1, 3]))]
        # In a file, a number is text, and so shows a decimal point to its neighbours.
        texts = [{k: "" if v is None else str(v) for k, v in one.items()} for one in records]
        texts = [{k: "" if v == "nan" else v for k, v in one.items()} for one in texts]
        expected = outcome(by_reader, schema, written(texts, tmp_path / "rows.csv"))
        np.testing.assert_array_equal(outcome(encode_records, schema, texts), expected, str(texts))
        if not any(one["amount"] in ("1.234", "1,234") for one in records):
            found = outcome(encode_records, schema, records)
            np.testing.assert_array_equal(found, expected, str(records))
        refused.append(isinstance(expected, str))
    assert 0 < np.mean(refused) < (0.5 if schema.fill else 1)


@pytest.mark.parametrize("most", [5, 1000])
@pytest.mark.parametrize("length", [12, 2000], ids=["characters", "words only"])
def test_one_text_has_the_terms_that_it_has_among_many(most, length):
    choose = random.Random(2)
    terms = Terms.of_texts([sentence(choose, length) for _ in range(20)], 300)
    texts = [*(sentence(choose) for _ in range(50)), "", "a", "\ud800 ﬁne_1.5", "LATE,late\t!!"]
    for text, expected in zip(texts, terms.encode(texts, most), strict=True):
        found = terms.encode_one(text, most).reshape(-1, 2)
        np.testing.assert_array_equal(found, expected[expected[:, 1] > 0])


PLAIN = {
    "amount": "1.234",
    "loose": None,
    "weight": "250 g",
    "opened": "01/02/2024",
    "kind": "unseen",
    "shop": "south",
    "note": "late parcel",
}


@pytest.fixture
def net():
    schema = schema_of(decimal=",")
    net = lm.Sequential([lm.Output(2, loss="mse")], len(schema.features), seed=0)
    net.schema = schema
    return net


def test_a_predictor_fills_gaps_in_silence(net, caplog):
    caplog.set_level("DEBUG", "lamina")
    for records in (PLAIN, [PLAIN] * 2, [PLAIN] * (FEW_ROWS + 1)):
        found = net.predictor()(records)
        with pytest.warns(UserWarning, match="filled in"):
            np.testing.assert_array_equal(found, net.predict(records))
    assert not caplog.records


def test_names_match_as_in_a_file(net):
    spelt = {f" {name.upper()}": cell for name, cell in PLAIN.items()}
    np.testing.assert_array_equal(net.predictor()(spelt), net.predictor()(PLAIN))


@pytest.mark.parametrize("count", [1, FEW_ROWS])
def test_a_number_is_never_taken_for_grouped_thousands(net, count):
    records = [PLAIN | {"amount": cell} for cell in (1.234, "1.234", "2,5")] * count
    assert encode_records(net.schema, records)[0, 0] == 1.234


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([PLAIN, PLAIN | {"weight": "3 miles"}], "Record 2, column 'weight': expected a number"),
        (PLAIN | {"amount": float("inf")}, "column 'amount': expected a finite number"),
        (PLAIN | {"amount": 10**400}, "column 'amount': expected a finite number"),
        ([PLAIN | {"amount": 0.5}, PLAIN | {"amount": 10**400}], "Record 2, column 'amount'"),
        (PLAIN | {"amount": {"a": 1}}, "column 'amount': expected a number"),
        (PLAIN | {"kind": ["car"]}, "no column 'kind'"),
        ({"amount": 1}, "no column 'loose'"),
        ([PLAIN, "rows.csv"], "Record 2: expected a dict"),
    ],
)
def test_an_error_names_the_field(net, records, message):
    with pytest.raises(lm.DataError, match=message):
        net.predictor()(records)
