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
