"""What a column, and the labels, are taken for."""

import warnings

import numpy as np
import pandas as pd
import pytest

import lamina as lm
from lamina import DataError
from lamina.data import series, table
from lamina.formats.encoding import decode


def column(write, cells, **options):
    """The features' names and values of a column `v`, in a file that has one other."""
    frame = pd.DataFrame({"x": 0.5, "v": cells})
    with warnings.catch_warnings(action="ignore"):
        examples = table(write(frame.to_csv(index=False)), **options)
    return examples.schema.features[1:], examples.arrays().x[:, 1:]


def test_gaps_are_filled_flagged_and_counted_in_one_line(write):
    path = write("a,b,c,y\n1,5,red,p\n,6,,q\n4,7,blue,p\n9,8,red,\n")
    with pytest.warns(UserWarning) as told:
        examples = table(path, "y")
    (message,) = [str(one.message) for one in told]
    assert "filled in: 1 in 'a'" in message and "unknown: 1 in 'c'" in message
    assert message.endswith("left out: 1.")
    assert examples.schema.features == ("a", "a is missing", "b", "c=blue", "c=red")
    np.testing.assert_allclose(examples.arrays().x[:2], [[1, 0, 5, 0, 1], [14 / 3, 1, 6, 0, 0]])
    with pytest.warns(UserWarning, match=r"1 in 'b'.*1 in 'c' \(such as 'pink'\)"):
        new = examples.schema.read(write("a,b,c\n2,,pink\n"))
    assert new.arrays().x.tolist() == [[2, 0, 6.5, 0, 0]]


def test_a_network_sized_for_the_columns_gets_no_flags():
    frame = pd.DataFrame({"a": [1, None, 3], "b": 0.5, "y": [0, 1, 1]})
    for width, features in ((2, ("a", "b")), (3, ("a", "a is missing", "b"))):
        net = lm.Sequential([lm.Output(2)], width)
        with pytest.warns(UserWarning, match="1 in 'a'"):
            net.fit(frame, "y")
        assert net.schema.features == features


def test_a_model_that_knows_no_means_does_not_fill_with_the_new_datas():
    with pytest.raises(DataError, match="row 2, column 'a': the value is missing"):
        lm.Sequential([lm.Output(2)], 1).predict(pd.DataFrame({"a": [1, None, 3]}))


@pytest.mark.parametrize("where", [0, 400, 999])
@pytest.mark.parametrize(
    ("odd", "value"),
    [("0450", 450), ("**", None), ("see note", None), ("Inf", None), ("$1,200", 1200)],
)
def test_one_odd_cell_changes_only_itself(write, small_blocks, where, odd, value):
    amounts = [str(1000 + 7 * n % 997) for n in range(1000)]
    features, x = column(write, [*amounts[:where], odd, *amounts[where + 1 :]])
    others = np.delete(np.array(amounts, float), where)
    assert features == (("v",) if value else ("v", "v is missing"))
    assert np.delete(x[:, 0], where).tolist() == others.tolist()
    assert x[where, 0] == pytest.approx(value or others.mean())


@pytest.mark.parametrize("where", [0, 999])
@pytest.mark.parametrize(
    ("usual", "telling", "value"),
    [
        ("01/02/1970", "13/01/1970", 31),
        ("01/02/1970", "01/13/1970", 1),
        ("1,234", "0,5", 1.234),
        ("1,234", "0.5", 1234),
        ("1.234", "0,5", 1234),
    ],
)
def test_the_evidence_may_lie_anywhere(write, small_blocks, where, usual, telling, value):
    cells = [usual] * 999
    cells.insert(where, telling)
    examples = table(write("v;y\n" + "".join(f"{cell};p\n" for cell in cells)), "y")
    assert set(np.delete(examples.arrays().x, where)) == {value}
    assert examples.schema.read(write(f"v;y\n{usual};p\n")).arrays().x.tolist() == [[value]]


def test_a_new_files_own_notation_counts_more_than_the_training_datas(write):
    schema = table(write("a,b,d\n1.5,2.5,01/13/1970\n")).schema
    new = write("a;b;d\n0,5;1.234;01/02/1970\n0,5;2;13/01/1970\n")
    assert schema.read(new).arrays().x[0].tolist() == [0.5, 1234, 31]
    with pytest.raises(DataError, match="--decimal"):
        schema.read(write("a;b;d\n1,234;2;01/02/1970\n"))


def test_given_options_are_remembered(write):
    path = write("a:d:y\n1,234:01/02/1970:2,500\n")
    schema = table(path, "y", separator=":", decimal=",", dates="day-first").schema
    batch = schema.read(path).arrays()
    assert (batch.x.tolist(), batch.y.tolist()) == ([[1.234, 31]], [[2.5]])


@pytest.mark.parametrize("options", [{}, {"header": False}])
def test_a_file_without_a_header_may_come_without_its_labels(write, options):
    schema = table(write("p,1.5,2\nq,3,4\n"), "column 1", **options).schema
    assert schema.read(write("q,5,6\n")).arrays().x.tolist() == [[5, 6]]
    with pytest.warns(UserWarning, match="1 in 'column 3'"):
        assert schema.read(write("5,\n7,8\n")).arrays().x.tolist() == [[5, 3], [7, 8]]
    with pytest.raises(DataError, match="has 4 columns and no header"):
        schema.read(write("1,2,3,4\n"))


@pytest.mark.filterwarnings("ignore:.*(filled in|count as unknown)")
@pytest.mark.parametrize(
    "rows",
    [
        "Shell,1,2\nBP,2,3\nTotal,3,5\n",
        "Shell,1,2\nBP,2,3\nMean,7,2.5\n",
        ",NA,unknown\nShell,1,2\nBP,2,3\n",
        "Shell,-,-\nShell,1,2\nBP,2,3\n",
        "Shell,1,2\nBP,2,3\nRoyal Dutch,,\n",
    ],
)
def test_no_row_of_data_is_taken_for_a_margin(write, rows):
    schema = table(write("brand,a,b\nShell,1,2\nBP,2,3\nTotal,9,1\n")).schema
    assert schema.features[:3] == ("brand=BP", "brand=Shell", "brand=Total")
    assert len(schema.read(write("brand,a,b\n" + rows))) == 3


def test_a_row_that_does_sum_up_the_others_is_a_total(write, small_blocks):
    assert len(table(write("brand,a\n" + "Shell,1.5\nBP,2\n" * 500 + "Total,1750\n"))) == 1000


@pytest.mark.parametrize(
    ("cells", "days"),
    [
        ("1970-02|1971-01", [31, 365]),
        ("Feb 1970|1971/01", [31, 365]),
        ("1970 Q2|1971Q1", [90, 365]),
        ("2 Jan 1970|Sunday, February 1, 1970 6:00 PM", [1, 31.75]),
        ("02.01.1970|01-Feb-70", [1, 31]),
        ("06:00|18:00:00", [0.25, 0.75]),
    ],
)
def test_dates_in_other_forms(write, cells, days):
    assert column(write, cells.split("|"))[1][:, 0].tolist() == days


def name(number):
    return "".join("bcdfghjklm"[int(digit)] + "a" for digit in f"{number:04}")


@pytest.mark.parametrize(
    ("cells", "count"),
    [
        ([name(n % 160) for n in range(200)], 0),
        ([name(n % 450) for n in range(900)], 0),
        ([f"XY {n}" if n % 4 else str(5000 + n) for n in range(60)], 0),
        ([str(5000 + 7 * n) if n % 4 else f"XY {n}" for n in range(60)], 0),
        ([name(n if n % 2 else n % 10) for n in range(400)], 5),
        ([name(n % 50) for n in range(200)], 50),
        ([name(n % 1000) for n in range(10_000)] + ["odd"], 1000),
        ([f"{n % 12:03}" for n in range(60)], 12),
    ],
    ids=range(8),
)
def test_only_values_that_repeat_get_a_feature(write, cells, count):
    assert len(column(write, cells)[0]) == count


@pytest.mark.parametrize(
    ("form", "factor"),
    [("{} kg", 1), ("{}m", 1), ("${}M", 1e6), ("€{} bn", 1e9), ("USD {}", 1), ("{} years", 1)],
)
def test_amounts_are_quantities(write, form, factor):
    cells = [form.format(n + 0.5) for n in range(12)]
    expected = [[(n + 0.5) * factor] for n in range(12)]
    assert column(write, cells)[1].tolist() == expected
    assert table(pd.DataFrame({"x": 0.5, "y": cells}), "y").labels.tolist() == expected


def test_magnitudes_without_a_currency(write):
    cells = [*(f"{n}K" for n in range(1, 11)), "1.5M", "900"]
    assert column(write, cells)[1][-3:, 0].tolist() == [10_000, 1_500_000, 900]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ("mPa MPa", ("MPa", "mPa")),
        ("Mbps MBps", ("MBps", "Mbps")),
        ("mPa·s MPa·s", ("MPa·s", "mPa·s")),
        ("PhD PhD PHD phd Master MASTER", ("Master", "PhD")),
    ],
)
def test_letter_case_counts_where_no_style_explains_it(labels, classes):
    frame = pd.DataFrame({"v": labels.split(), "y": labels.split()})
    examples = table(frame, "y")
    assert examples.schema.classes == examples.schema.columns[0].values == classes
    assert (examples.arrays().x.argmax(axis=1) == examples.labels).all()


def test_models_of_format_version_1_keep_their_reading():
    column = {"@": "column", "type": "category", "fields": {"name": "v", "values": ["mPa"]}}
    fields = {"columns": [column], "classes": ["mPa"], "targets": ["y"]}
    schema = decode({"@": "schema", "type": "table", "fields": fields}, {}, {}, version=1)
    batch = schema.read(pd.DataFrame({"v": ["MPa"], "y": ["MPa"]})).arrays()
    assert (batch.x.tolist(), batch.y.tolist()) == ([[1]], [0])
    with pytest.raises(DataError, match="has not seen the category 'bar'"):
        schema.read(pd.DataFrame({"v": ["bar"]}))


def test_an_unseen_unit_is_not_taken_for_a_known_one():
    schema = table(pd.DataFrame({"v": ["mPa", "bar"]})).schema
    with pytest.warns(UserWarning, match="such as 'MPa'"):
        x = schema.read(pd.DataFrame({"v": ["MPa", "BAR"]})).arrays().x
    assert x.tolist() == [[0, 0], [1, 0]]


@pytest.mark.parametrize("count", [12, 19, 26, 60])
@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("sort", [False, True])
def test_whole_numbers_are_a_quantity_if_neighbours_are_alike(rng, count, ordered, sort):
    y = rng.integers(0, count, 40 * count)
    y = np.sort(y) if sort else y
    centres = np.linspace(-1.5, 1.5, count)[:, None] if ordered else rng.normal(size=(count, 4))
    frame = pd.DataFrame(centres[y] + rng.normal(size=(len(y), 4))).assign(y=y)
    classes = table(frame, "y").schema.classes
    assert classes == (None if ordered else tuple(map(str, range(count))))


def test_one_telling_feature_among_many_decides(rng):
    y = np.arange(200) % 19
    frame = pd.DataFrame(rng.normal(size=(200, 30))).assign(hours=y / 5 + rng.normal(size=200), y=y)
    assert table(frame, "y").schema.classes is None


def test_where_features_tell_nothing_the_labels_spread_decides(rng):
    noise = pd.DataFrame(rng.normal(size=(1000, 3)))
    assert table(noise.assign(y=rng.binomial(18, 0.5, 1000)), "y").schema.classes is None
    assert table(noise.assign(y=rng.geometric(0.3, 1000) - 1), "y").schema.classes is None
    assert len(table(noise.assign(y=np.arange(1000) % 26), "y").schema.classes) == 26


def test_no_precision_is_lost(write, tmp_path):
    rows = [f"{1.7e9 + n / 8},2024-01-01 00:00:0{n}.5,{1.7e9 - n / 8}\n" for n in range(3)]
    path = write("t0,at,y\n" + "".join(rows))
    for examples in (table(path, "y"), series(tmp_path, "y")):
        x, y = examples.arrays().x.reshape(3, 2), examples.arrays().y.ravel()
        assert (x[:, 0] - 1.7e9).tolist() == (1.7e9 - y).tolist() == [0, 0.125, 0.25]
        np.testing.assert_allclose(np.diff(x[:, 1]) * 86400, 1, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "first"),
    [({}, [8.5, 2.5]), ({"categories": "size"}, [1, 0, 2.5]), ({"weight": "w"}, [8.5])],
)
def test_a_long_file_gives_what_a_short_one_does(write, small_blocks, options, first):
    path = write("size,w,y\n" + "8.50,2.5,p\n9.50,1.5,q\n" * 400)
    examples = table(path, "y", **options)
    x = examples.arrays().x
    assert x[::2].tolist() == [first] * 400
    assert (examples.schema.read(path).arrays().x == x).all()
