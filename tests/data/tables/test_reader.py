import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest

from lamina import DataError
from lamina.data import Sheet, table
from lamina.data.loading import as_dataset
from lamina.data.tables import loading, spool

HEADER = ["size", "price", "region", "code", "kind"]
ROWS = [
    ["1.5", "1200.5", "North", "007", "pear"],
    ["2.25", "980", "South, east", "7", "apple"],
    ["-0.5", "1065", "North", "012", "apple"],
]
X = [[1.5, 1200.5, 1, 0, 1, 0, 0], [2.25, 980, 0, 1, 0, 1, 0], [-0.5, 1065, 1, 0, 0, 0, 1]]
Y = [1, 0, 0]


def text(rows, separator=",", end="\n"):
    quoted = [[f'"{c}"' if separator.strip(" ") in c else c for c in row] for row in rows]
    return "".join(separator.join(row) + end for row in quoted)


def changed(*replacements, rows=ROWS):
    return [HEADER, *([dict(replacements).get(cell, cell) for cell in row] for row in rows)]


CLEAN = text([HEADER, *ROWS])
EUROPEAN = changed(("1.5", "1,5"), ("2.25", "2,25"), ("-0.5", "-0,5"), ("1200.5", "1.200,5"))
SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": text([HEADER, *ROWS], end="\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "tabs": text([HEADER, *ROWS], "\t"),
    "spaces after commas": text([HEADER, *ROWS], ", "),
    "decimal commas": text(EUROPEAN, ";"),
    "decimal commas in quotes": text(EUROPEAN),
    "thousands points": text(EUROPEAN, ";").replace("1065", "1.065"),
    "thousands commas": text(changed(("1200.5", "$1,200.50"), ("1065", "1,065"))),
    "other spellings": text(changed(("1.5", "150%"), ("-0.5", "\u22120.5"), ("980", "9.8E+2"))),
    "a minus in brackets": text(changed(("-0.5", "($0.50)"))),
    "a minus at the end": text(changed(("-0.5", "0.5-"))),
    "a subtotal and a remark": CLEAN.replace("pear\n", "pear\nSubtotal,1200.5,,,\n# new scales\n"),
    "blank rows": "\n" + CLEAN.replace("pear\n", "pear\n\n,,,,\n  \n") + ",,,,\n\n",
    "a title": "Fruit, by kind, 2024\n\n" + text(EUROPEAN, ";"),
    "a title that names the label": "Target,kind,,,\n" + CLEAN,
    "a separator line": "sep=;\n" + text([HEADER, *ROWS], ";"),
    "units": text([HEADER, ["cm", "EUR", "", "", ""], *ROWS]),
    "a total and a remark": CLEAN + "Total,3245.5,,,\nSource: the market\n",
    "a repeated header": text([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
    "an empty last column": CLEAN.replace("\n", ",\n"),
    "an ID": text([["ID", *HEADER], *([f"a{n}", *row] for n, row in enumerate(ROWS))]),
    "a frame's index": text([["", *HEADER], *([str(n), *row] for n, row in enumerate(ROWS))]),
    "names in capitals": text([[f"{name.upper()} " for name in HEADER], *ROWS]),
    "a label in capitals": text([HEADER, *ROWS[:2], [*ROWS[2][:4], " APPLE"]]),
}


@pytest.fixture
def schema(write):
    return table(write(CLEAN, "clean.csv"), "kind", missing="error").schema


def contents(examples):
    batch = examples.arrays()
    return batch.x.tolist(), None if batch.y is None else batch.y.tolist()


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_clean_result(write, schema, way):
    path = write(SAVED[way])
    learnt = table(path, "kind")
    assert learnt.schema.classes == ("apple", "pear")
    assert contents(learnt) == contents(schema.read(path)) == (X, Y)


@pytest.mark.parametrize("way", ["clean", "decimal commas", "a title", "a frame's index"])
def test_the_header_is_found_without_a_label(write, way):
    assert [row[:7] for row in contents(table(write(SAVED[way])))[0]] == X


def test_columns_are_matched_by_name(write, schema):
    path = write(text([["note", *HEADER[-2::-1]], ["hello", *ROWS[2][-2::-1]]]))
    assert contents(schema.read(path)) == ([X[2]], None)


def test_labels_are_not_read_where_they_are_not_needed(write, schema):
    path = write(text(changed(("pear", "plum"), ("apple", ""))))
    assert contents(as_dataset(path, schema=schema, labels=False)) == (X, None)


def test_a_dataset_takes_on_another_models_codes(write, schema):
    held = table(write(text([HEADER, ROWS[2], ROWS[0]])), "kind").subset([1])
    assert contents(schema.read(held)) == ([X[0]], [1])


@pytest.mark.parametrize("kind", ["pandas", "polars", "parquet"])
def test_typed_sources_agree_with_text(tmp_path, schema, kind):
    columns = dict(zip(HEADER, map(list, zip(*ROWS, strict=True)), strict=True))
    columns |= {name: [float(cell) for cell in columns[name]] for name in HEADER[:2]}
    source = pd.DataFrame(columns) if kind == "pandas" else pl.DataFrame(columns)
    if kind == "parquet":
        source.write_parquet(source := tmp_path / "t.parquet")
    assert contents(table(source, "kind")) == contents(schema.read(source)) == (X, Y)


def test_a_frame_given_to_a_network_keeps_all_its_columns():
    frame = pd.DataFrame({"id": np.arange(12), "a": np.ones(12), "y": np.arange(12) / 2})
    assert contents(as_dataset(frame, "y"))[0][3] == [3, 1]
    assert contents(table(frame, "y"))[0][3] == [1]


def test_numbered_labels_given_to_a_network_keep_their_values():
    frame = pd.DataFrame({"a": np.ones(4), "stars": [3, 5, 5, 3]})
    assert contents(as_dataset(frame, "stars"))[1] == [[3], [5], [5], [3]]
    assert contents(table(frame, "stars").schema.read(frame, [5, 5, 5, 3]))[1] == [1, 1, 1, 0]


@pytest.mark.parametrize(
    ("name", "values", "kept"),
    [
        ("PassengerId", [n * 7 for n in range(12)], False),
        ("Sample no.", [n * 7 for n in range(12)], False),
        ("wine", range(1, 13), False),
        ("name", [f"wine {n}" for n in range(12)], False),
        ("Reynolds number", [n * 7 for n in range(12)], True),
        ("year", range(1900, 2020), True),
        ("shop_id", [1, 2] * 6, True),
    ],
)
def test_ids_are_told_from_features(name, values, kept):
    columns = table(pd.DataFrame({name: values, "x": 0.5})).schema.columns
    assert [column.name for column in columns] == [name] * kept + ["x"]


def test_a_file_of_plain_numbers_has_no_header(write):
    assert contents(table(write("1.5,2\n3,4\n"))) == ([[1.5, 2], [3, 4]], None)
    assert contents(table(write("1,a\n3,b\n"), "column 2", header=False)) == ([[1], [3]], [0, 1])


@pytest.mark.parametrize(
    "dates", ["1970-01-02 1970-01-31", "02/01/1970 31/01/1970", "1/2/70 1/31/70"]
)
def test_dates_count_days(write, dates):
    rows = [["day", "y"], *([day, "0.5"] for day in dates.split())]
    assert contents(table(write(text(rows)), "y"))[0] == [[1], [30]]


def test_a_frames_durations_count_days_and_its_names_may_be_numbers():
    frame = pd.DataFrame({0: pd.to_timedelta([12, 36], "h"), 1: ["p", "q"]})
    assert contents(table(frame, 1)) == ([[0.5], [1.5]], [0, 1])


def test_times_are_fractions_of_a_day(write):
    path = write("at,y\n1/31/1970 6:00 PM,0.5\n1/2/1970 6:00 AM,1.5\n")
    assert contents(table(path, "y"))[0] == [[30.75], [1.25]]


@pytest.mark.parametrize(
    ("labels", "options", "classes"),
    [
        ("10 2 2.0 10", {}, ("2", "10")),
        ("AA Aa aa AA", {}, ("AA", "Aa", "aa")),
        ("1.5 2 2 2", {}, None),
        ("1 2 3 4", {}, None),
        ("1 2 3 4", {"task": "classification"}, ("1", "2", "3", "4")),
        ("1 1 2 2", {"task": "regression"}, None),
        ("EU NA EU NA", {"categories": "y"}, ("EU", "NA")),
    ],
)
def test_labels_are_classes_or_a_quantity(write, labels, options, classes):
    path = write(text([["x", "y"], *(["0.5", label] for label in labels.split())]))
    assert table(path, "y", **options).schema.classes == classes


def test_weights_are_no_feature(write):
    batch = table(write(CLEAN), "kind", weight="price").arrays()
    assert (batch.x.shape, batch.weight.tolist()) == ((3, 6), [1200.5, 980, 1065])


def test_missing_values_may_be_dropped_or_refused(write, schema):
    path = write(text(changed(("2.25", "n/a"))))
    assert contents(table(path, "kind", missing="drop")) == ([X[0], X[2]], [1, 0])
    with pytest.raises(DataError, match="line 3, column 'size': the value is missing"):
        schema.read(path)
    with pytest.warns(UserWarning, match="1 in 'size'"):
        filled = schema.read(Sheet(path, missing="fill"))
    assert contents(filled)[0][1] == [pytest.approx(3.25 / 3), *X[1][1:]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\n" + text(changed(("2.25", ""))), "line 5, column 'size': the value is missing"),
        (
            text(changed(("2.25", "about 2"))),
            "line 3, column 'size': expected a number, got 'about 2'",
        ),
        (text(changed(("2.25", "1_0"))), "expected a number, got '1_0'"),
        (text(changed(("2.25", "inf"))), "line 3, column 'size': expected a finite number"),
        (text(changed(("2.25", "\\N"))), "line 3, column 'size': the value is missing"),
        (text([HEADER, ["NA", "NA", "", "", ""], *ROWS]), "line 2, column 'size': the value is"),
        (text(changed(("pear", "NA"))), "line 2, column 'kind': the value is missing"),
        (CLEAN.replace('"', ""), "line 3 has more cells than the header's 5"),
        (text([HEADER, *[ROWS[0]] * 4]).replace("pear", '"pear', 1), "line 2 opens a quote"),
        (text([HEADER]), "no rows of data"),
        ("", "is empty"),
    ],
)
def test_errors_name_their_place(write, schema, content, message):
    for read in (lambda path: table(path, "kind", missing="error"), schema.read):
        with pytest.raises(DataError, match=message):
            read(write(content))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("North", "Norht"), "not seen the category 'Norht'. Did you mean 'North'"),
        (CLEAN.replace("012", "12"), "not seen the category '12'"),
        (CLEAN.replace("pear", "plum"), "'plum' is not one of the model's classes"),
        (CLEAN.replace("price", "prize"), "no column 'price'. Did you mean 'prize'"),
    ],
)
def test_what_the_model_has_not_seen_is_named(write, schema, content, message):
    with pytest.raises(DataError, match=message):
        schema.read(write(content))


def test_only_what_is_ambiguous_needs_an_option(write):
    path = write("a;y\n1,234;p\n987;q\n")
    with pytest.raises(DataError, match=r"line 2, column 'a': '1,234' may be 1.234 or 1234"):
        table(path, "y")
    assert contents(table(path, "y", decimal=","))[0] == [[1.234], [987]]
    assert contents(table(path, "y", decimal="."))[0] == [[1234], [987]]
    path = write("a,y\n01/02/1970,p\n01/01/1970,q\n")
    with pytest.raises(DataError, match="day or the month first"):
        table(path, "y")
    assert contents(table(path, "y", dates="day-first"))[0] == [[31], [0]]
    assert contents(table(path, "y", dates="month-first"))[0] == [[1], [0]]


def test_a_decimal_mark_that_a_later_cell_belies_is_not_trusted(write):
    cells = [*["1.5"] * 9, "0,25", "1,234"]
    path = write(text([["a", "y"], *([cell, "p"] for cell in cells)], ";"))
    for source in (path, pd.DataFrame({"a": cells, "y": "p"})):
        with pytest.raises(DataError, match=r"'1,234' may be 1.234 or 1234"):
            table(source, "y")
        assert contents(table(source, "y", decimal=","))[0][-3:] == [[1.5], [0.25], [1.234]]


@pytest.mark.parametrize("words", [3, 30])
def test_measurements_beside_a_repeated_word_do_not_become_categories(words):
    cells = [f"{n / 4}" for n in range(8)] + ["<0.1"] * words
    with pytest.warns(UserWarning, match=rf"{words} in 'a' \(such as '<0.1'\)"):
        assert contents(table(pd.DataFrame({"a": cells})))[0][7:9] == [[1.75, 0], [0.875, 1]]


@pytest.mark.parametrize("values", [("1", "2", "3+"), ("1", "1-", "2"), ("8.5", "9", "XL")])
def test_a_few_numbers_among_words_are_categories(values):
    assert table(pd.DataFrame({"a": values * 2})).schema.columns[0].values == values


def test_curly_quotes_are_straight_ones():
    schema = table(pd.DataFrame({"Owner's town": ["O'Fallon", "Bath"]})).schema
    curly = pd.DataFrame({"Owner\u2019s town": ["O\u2019Fallon"]})
    assert contents(schema.read(curly))[0] == [[0, 1]]


def test_codes_that_differ_only_in_case_are_noted(caplog):
    with caplog.at_level("INFO", "lamina"):
        table(pd.DataFrame({"a": ["m", "f", "M"]}))
    assert "'m' and 'M' count as different" in caplog.text


@pytest.mark.parametrize("categories", [2, 200])
def test_a_large_table_streams_in_little_memory(write, monkeypatch, small_blocks, rng, categories):
    monkeypatch.setattr(spool, "LARGEST_IN_MEMORY", 1000)
    monkeypatch.setattr(loading, "EXPANDED_AT_ONCE", 1000)
    codes = rng.integers(0, categories, 10_000)
    rows = [[f"c{code:03}", "a remark " * 20, f"{code}.5"] for code in codes]
    path = write(text([["code", "note", "y"], *rows, ["Total", "", f"{(codes + 0.5).sum()}"]]))
    table(write(CLEAN, "warm-up.csv"), "kind")
    tracemalloc.start()
    examples = table(path, "y", ignore="note")
    agree = [(b.x.argmax(axis=1) + 0.5 == b.y[:, 0]).sum() for b in examples.batches(64, True)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(agree) == len(examples) == 10_000
    assert peak < path.stat().st_size
