"""Habits of tables as people publish them, and of the new data that follows."""

import datetime
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest

import lamina as lm
from lamina.data import Sheet, table
from lamina.errors import DataError


def days(year, month, day):
    return (datetime.date(year, month, day) - datetime.date(1970, 1, 1)).days


def read(schema, source):
    with warnings.catch_warnings(action="ignore"):
        return schema.load(source, labels=False).arrays().x


@pytest.mark.parametrize(
    "years", [range(1962, 2007), range(1935, 1961), range(1921, 2004), range(1995, 2036)]
)
def test_years_of_two_digits_stay_in_order(write, years):
    schema = table(write("d,x\n" + "".join(f"7/21/{y % 100:02},1\n" for y in years))).schema
    expected = [days(year, 7, 21) for year in years]
    for year, day in zip(years[::7], expected[::7], strict=True):
        assert read(schema, write(f"d,x\n7/21/{year % 100:02},1\n"))[0, 0] == day
    assert read(schema, write("d,x\n,1\n"))[0, 0] == pytest.approx(np.mean(expected))


def test_a_spreadsheets_serial_number_is_its_date(write):
    schema = table(write("d,x\n2023-01-05,1\n2023-06-01,2\n")).schema
    x = read(schema, write("d,x\n44927,1\n44927.5,1\n2023-01-02,1\n"))
    assert (x[:, 0] - days(2023, 1, 1)).tolist() == [0, 0.5, 1]
    for other in (2023, days(2023, 1, 1)):
        with pytest.raises(DataError, match="expected a date"):
            read(schema, write(f"d,x\n{other},1\n"))


def test_a_stray_word_in_new_data_is_a_gap(write):
    schema = table(write("a,b\n1,5\n3,6\n")).schema
    path = write("a,b\n7,1\nwithheld,1\n9,1\n")
    with pytest.warns(UserWarning, match=r"1 in 'a' \(such as 'withheld'\)"):
        assert schema.load(path).arrays().x[:, 0].tolist() == [7, 2, 9]
    with pytest.raises(DataError, match="line 3, column 'a': expected a number, got 'withheld'"):
        schema.load(Sheet(path, missing="error"))
    for cells in ("7,1\nabout 8,1\n9,1\n", "yes,1\nno,1\n"):
        with pytest.raises(DataError, match="expected a number"):
            schema.load(write("a,b\n" + cells))


def test_a_row_without_values_gets_its_prediction(write):
    schema = table(write("a,b,y\n1,5,p\n,,\n3,7,q\n"), "y").schema
    assert schema.features == ("a", "b")
    x = read(schema, write("a,b\n,\n8,9\n,\n,\n4,4\n,\n0,1\n,\n,\n"))
    assert x.tolist() == [[2, 6], [8, 9], [2, 6], [2, 6], [4, 4], [2, 6], [0, 1]]
    labelled = table(write("a,b,y\n2,5,p\n,,\n3,7,q\n"), "y")
    assert len(labelled.encoded_by(schema, labels=False)) == 2


def test_columns_may_share_a_name(write):
    path = write("n,mean,n,y,y\n1,2,3,p,p\n4,5,7,q,q\n")
    schema = table(path, "y").schema
    assert schema.features == ("n", "mean", "n (2)")
    assert read(schema, write("mean,n,n\n1,2,3\n")).tolist() == [[2, 1, 3]]
    with pytest.raises(DataError, match="2 columns named 'mean'"):
        read(schema, write("mean,n,n,mean\n1,2,3,4\n"))
    with pytest.raises(DataError, match="different columns named 'y'"):
        table(write("n,y,y\n1,p,q\n4,q,q\n"), "y")


def test_single_quotes_are_not_part_of_a_value(write):
    examples = table(write("'age','town','y'\n'30','Bath','no'\n'41','Ely','yes'\n"), "y")
    assert examples.schema.features == ("age", "town=Bath", "town=Ely")
    assert examples.schema.classes == ("no", "yes")
    assert read(examples.schema, write("age,town\n5,Ely\n")).tolist() == [[5, 0, 1]]


def test_a_first_row_of_recurring_words_is_data(write):
    examples = table(write("red,big,yes\nblue,big,no\nred,small,yes\n"), "column 3")
    assert examples.arrays().y.tolist() == [1, 0, 1]


def test_a_surveys_second_header_is_no_answer(write):
    text = "who,Smoke?,Pets?,\n,Response,Cat,Dog\n7,Yes,Cat,Dog\n9,No,Cat,Dog\n"
    examples = table(write(text), "Smoke?", ignore="who")
    assert examples.schema.classes == ("No", "Yes")
    assert examples.schema.features == ("Pets?=Cat", "Dog=Dog")


@pytest.mark.parametrize("name", ["storenum", "Invoice No.", "TicketNo", "userid", "Store Number"])
def test_numbered_things_are_ids(write, name):
    frame = pd.DataFrame({name: np.arange(40) ** 2 + 3, "casino": np.arange(40) ** 2})
    assert table(write(frame.to_csv(index=False))).schema.features == ("casino",)


def test_card_numbers_are_ids_and_timestamps_are_not():
    n = np.arange(40)
    texts = {"cc": 3 * 10**14 + n * 10**14, "at": 17 * 10**11 + n * 999}
    frame = pd.DataFrame(texts).astype(str).assign(x=n / 3)
    assert table(frame).schema.features == ("at", "x")


def test_the_widest_integers_of_polars():
    frame = pl.DataFrame({"a": pl.Series([5, -7], dtype=pl.Int128)})
    assert table(frame).arrays().x.tolist() == [[5], [-7]]


@pytest.mark.parametrize("seed", range(3))
def test_few_whole_numbers_may_be_counts_or_amounts(seed):
    random = np.random.default_rng(seed)
    z = random.normal(size=500)
    step = np.clip(np.round(2 + z + random.normal(size=500) / 2), 0, 4).astype(int)

    def is_classes(y, x=z):
        return table(pd.DataFrame({"x": x, "y": y}), "y").schema.classes is not None

    assert not is_classes(random.poisson(np.exp(0.4 * z)))
    assert not is_classes(np.array([5, 10, 20, 50, 100])[step])
    assert is_classes(step + 1)
    assert is_classes(np.array([404, 200, 500, 301, 418])[step])
    rarer = np.repeat(range(6), [250, 130, 70, 30, 16, 4])
    assert is_classes(rarer, z + 4 * np.array([0, 3, 1, 4, 0, 2])[rarer])


def test_a_network_trained_on_arrays_has_no_means_to_evaluate_with():
    net = lm.Sequential([lm.Output(1, loss="mse", activation="identity")], input=1)
    net.fit(np.array([[1.0], [2.0]]), np.array([[0.5], [1.5]]))
    frame = pd.DataFrame({"a": [1.0, np.nan, 90.0], "y": [0.5, 1.5, 2.5]})
    with pytest.raises(DataError, match="row 2, column 'a': the value is missing"):
        net.evaluate(frame, "y")


def values(path, label):
    with warnings.catch_warnings(action="ignore"):
        examples = table(path, label, task="regression")
    batch = examples.arrays()
    return np.column_stack([batch.x, batch.y]).tolist(), examples.schema


@pytest.mark.parametrize("lines", [3, 200])
@pytest.mark.parametrize("separator", [",", " ", "\t"])
@pytest.mark.parametrize("header", ["", "a b y\n", "# a b y\n", "# a b y\n# -----\n"])
def test_any_number_of_remarks_may_come_first(write, lines, separator, header):
    if header.startswith("#") and separator != " ":
        header = header[2:].partition("#")[0]
    top = '# Of a, b and y; "y is the mean of a month\n#\n' * lines
    top += header.replace(" ", separator)
    rows = "1.5 2 3\n4 5.5 6\n".replace(" ", separator)
    found, schema = values(write(top + rows), "y" if header else "column 3")
    assert found == [[1.5, 2, 3], [4, 5.5, 6]]
    assert read(schema, write(top + rows.splitlines()[1])).tolist() == [[4, 5.5]]
    if header:
        assert table(write(top + rows)).schema.features == ("a", "b", "y")


@pytest.mark.parametrize(
    "text",
    ["a;b;y;;,,,\n1,5;2;3;;,,\n4;5,5;6,5;;,\n;;;;,,,\n", "a,b,y;;\n1.5,2,3;;\n4,5.5,6.5;;\n;;\n"],
)
def test_padding_with_another_separator_is_no_data(write, text):
    found, schema = values(write(text), "y")
    assert found == [[1.5, 2, 3], [4, 5.5, 6.5]]
    assert read(schema, write(text)).tolist() == [[1.5, 2], [4, 5.5]]
    assert table(write(text)).arrays().x.tolist() == found


def test_a_number_keeps_its_value_beside_a_footnote_mark(write):
    text = 'a,y\n8.1*,1\n51.7#,2**\n"1,234.5[a]",3\n-7 †,4\n'
    assert values(write(text), "y")[0] == [[8.1, 1], [51.7, 2], [1234.5, 3], [-7, 4]]


def test_remarks_beside_and_under_spaced_numbers(write):
    top, last = "year  rain  sun\n", "2018  66.3  58.5  Provisional\n"
    path = write(top + "2016  1.5  2.5\n2017  81.9  51.7\n" + last + "Site closed\n")
    found, schema = values(path, "rain")
    assert found == [[2016, 2.5, 1.5], [2017, 51.7, 81.9], [2018, 58.5, 66.3]]
    assert read(schema, write(top + last)).tolist() == [[2018, 58.5]]
    with pytest.raises(DataError, match="line 4"):
        table(write("town a wet\nRome 1 no\nOslo 2 yes\nNew York 3 yes\n"), "a")


@pytest.mark.parametrize(("separator", "cell"), [(",", '"2,445"'), (";", "2.445")])
def test_hundreds_show_what_groups_thousands(write, separator, cell):
    top = f"a{separator}y\n"
    found, schema = values(write(f"{top}850{separator}1\n{cell}{separator}2\n"), "y")
    assert found == [[850, 1], [2445, 2]]
    assert read(schema, write(f"{top}{cell}{separator}2\n")).tolist() == [[2445]]
    for others in (["3"], ["850", "1200"]):
        with pytest.raises(DataError, match="--decimal"):
            table(write(top + "".join(f"{one}{separator}1\n" for one in [*others, cell])), "y")


def test_footnotes_and_a_second_heading_are_no_rows(write):
    notes = "".join(f"{n},Excludes some islands.,,\n" for n in range(1, 30))
    path = write(
        "land,a,b,y\n,kg,m,s\nChad,1,2,3\n,,,website: example.org\n,a,b,y\n,kg,m,s\n"
        + "Chad,4,5,6\n" * 40
        + f",,,\nSources:,,,\nThe yearbook,,,\n,,,\nFootnotes:,,,\n{notes}"
    )
    found, schema = values(path, "y")
    assert found == [[1, 1, 2, 3]] + [[1, 4, 5, 6]] * 40
    assert read(schema, path).tolist() == [[1, 1, 2]] + [[1, 4, 5]] * 40


def test_rising_serial_numbers_without_a_name_are_ids(write):
    def features(first):
        path = write("".join(f"{one},{at % 7}.5,{at % 2}\n" for at, one in enumerate(first)))
        return table(path, "column 3").schema.features

    serials = [50_000 + 7919 * n for n in [*range(60), 3, 8]]
    assert features(serials) == ("column 2",)
    prices = np.random.default_rng(0).permutation(serials)
    timestamps = [1_700_000_000 + one for one in serials]
    assert features(prices) == features(timestamps) == ("column 1", "column 2")


def test_one_row_under_a_long_title(write):
    top = "Oxford\nLocation: here, 63 metres up\nAn estimate is marked with a star.\n a  b  y\n"
    schema = values(write(top + " 1  2  3\n" * 9), "y")[1]
    assert read(schema, write(top + " 4  5  6\n")).tolist() == [[4, 5]]


def test_the_first_name_in_numpys_header_is_found(write):
    assert values(write("# a,b\n1.5,2\n3,4\n"), "a")[0] == [[2, 1.5], [4, 3]]
