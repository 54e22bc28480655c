"""Frames and Parquet files keep their own types and names, and agree with each other."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from lamina.data import read, table
from lamina.errors import DataError

# Old releases of PyArrow use what new ones of pandas deprecate.
pytestmark = pytest.mark.filterwarnings("ignore:Series.values returning an ndarray")

DAYS = [datetime.date(1970, 1, 2), datetime.date(1970, 2, 1)]
SPANS = [datetime.timedelta(hours=12), datetime.timedelta(days=2)]
ONE_HOT = [[1, 0], [0, 1]]
NUMBER = ("v",)
CASES = {
    "categorical integers": (pd.Categorical([101, 205]), ("v=101", "v=205"), ONE_HOT),
    "categorical text": (pl.Series(["1", "2"], dtype=pl.Categorical), ("v=1", "v=2"), ONE_HOT),
    "enum": (pl.Series(["a", "b"], dtype=pl.Enum(["b", "a"])), ("v=a", "v=b"), ONE_HOT),
    "codes as text": (pd.array(["101", "205"], "string"), ("v=101", "v=205"), ONE_HOT),
    "booleans": (pd.array([True, False], "boolean"), NUMBER, [[1], [0]]),
    "small integers": (np.array([3, 200], np.uint8), NUMBER, [[3], [200]]),
    "float32": (np.float32([0.1, 1.234]), NUMBER, np.float32([[0.1], [1.234]]).tolist()),
    "decimals": (pl.Series([Decimal("1.234"), Decimal("2.5")]), NUMBER, [[1.234], [2.5]]),
    "pandas dates": (pd.to_datetime(DAYS), NUMBER, [[1], [31]]),
    "polars dates": (pl.Series(DAYS), NUMBER, [[1], [31]]),
    "zoned times": (pd.to_datetime(DAYS).tz_localize("Etc/GMT+6"), NUMBER, [[1.25], [31.25]]),
    "months": (pd.period_range("1970-01", periods=2, freq="M"), NUMBER, [[0], [31]]),
    "times of day": (pl.Series([datetime.time(6), datetime.time(18)]), NUMBER, [[0.25], [0.75]]),
    "pandas durations": (pd.to_timedelta(SPANS), NUMBER, [[0.5], [2]]),
    "polars durations": (pl.Series(SPANS), NUMBER, [[0.5], [2]]),
    "bytes": (pl.Series([b"a", b"b"]), ("v=a", "v=b"), ONE_HOT),
}


def sources(frame, folder):
    path = folder / "t.parquet"
    frame.to_parquet(path) if isinstance(frame, pd.DataFrame) else frame.write_parquet(path)
    return frame, path


@pytest.mark.parametrize("case", CASES)
def test_a_frame_and_its_parquet_file_agree(tmp_path, case):
    values, features, x = CASES[case]
    library = pl if isinstance(values, pl.Series) else pd
    frame, path = sources(library.DataFrame({"v": values, "y": [0.5, 1.5]}), tmp_path)
    for one, other in ((frame, path), (path, frame)):
        examples = table(one, "y")
        assert examples.schema.features == features
        assert examples.arrays().x.tolist() == examples.schema.read(other).arrays().x.tolist() == x


@pytest.mark.parametrize("case", CASES)
def test_a_null_of_any_type_is_missing(tmp_path, case):
    values, features, x = CASES[case]
    if isinstance(values, pl.Series):
        frame = pl.DataFrame({"v": values.clone().extend_constant(None, 1), "y": 0.5})
    else:
        frame = pd.DataFrame({"v": pd.Series(values).reindex(range(3)), "y": 0.5})
    gap = [np.mean(x), 1] if features == NUMBER else [0, 0]
    for source in sources(frame, tmp_path):
        with pytest.warns(UserWarning, match="1 in 'v'"):
            assert table(source, "y").arrays().x[2].tolist() == pytest.approx(gap)


def test_large_codes_with_a_gap_stay_apart(tmp_path):
    frame = pd.DataFrame({"code": pd.array([None, 2**60, 2**60 + 1], "Int64")})
    for source in sources(frame, tmp_path):
        examples = table(source, categories="code", missing="drop")
        assert examples.schema.features == (f"code={2**60}", f"code={2**60 + 1}")


def test_labels_and_names_are_the_sources_own(tmp_path):
    frame = pd.DataFrame({"a": 0.5, "A": 1.5, "y": [True, False], "k": pd.Categorical([0.5, 1.5])})
    for source in sources(frame, tmp_path):
        schema = table(source, "y", ignore="k").schema
        assert (schema.features, schema.classes) == (("a", "A"), ("False", "True"))
        assert table(source, "k").schema.classes == ("0.5", "1.5")


def test_objects_of_mixed_types_and_intervals_are_read_as_they_print():
    frame = pd.DataFrame({"a": [1.5, "2.5"], "b": pd.cut([1, 9], [0, 5, 10])})
    examples = table(frame)
    assert examples.schema.features == ("a", "b=(0, 5]", "b=(5, 10]")
    assert examples.arrays().x.tolist() == [[1.5, 1, 0], [2.5, 0, 1]]


@pytest.mark.parametrize("index", [None, ["position"], ["position", "part"]])
def test_a_stored_index_is_no_feature(tmp_path, index):
    frame = pd.DataFrame({"a": 0.5, "y": ["p"] * 6 + ["q"] * 6}).sample(frac=1, random_state=0)
    if index:
        frame = frame.assign(position=frame.index * 1.5, part=frame["y"]).set_index(index)[
            ["a", "y"]
        ]
    assert table(sources(frame, tmp_path)[1], "y").schema.features == ("a",)


@pytest.mark.parametrize(
    ("folder", "name"),
    [("rows", "part-0000{}-c000.snappy.parquet"), ("rows.parquet", "{}.parquet")],
)
def test_a_folder_of_parts_is_one_table(tmp_path, folder, name):
    (root := tmp_path / folder).mkdir()
    for part in range(3):
        pd.DataFrame({"a": [part + 0.5], "y": "pq"[part % 2]}).to_parquet(root / name.format(part))
    examples = read(root, "y")
    assert examples.arrays().x.tolist() == [[0.5], [1.5], [2.5]]
    assert examples.schema.read(root).labels.tolist() == [0, 1, 0]
    pd.DataFrame({"b": [1]}).to_parquet(root / name.format(3))
    with pytest.raises(DataError, match="has other columns than"):
        read(root, "y")


def test_a_partitions_name_is_a_column(tmp_path):
    frame = pd.DataFrame({"a": [0.5, 1.5], "year": [2020, 2021], "y": ["p q", "r/s"]})
    frame.to_parquet(tmp_path / "rows", partition_cols=["year", "y"])
    examples = read(tmp_path / "rows", "y")
    assert examples.schema.classes == ("p q", "r/s")
    assert examples.arrays().x.tolist() == [[0.5, 2020], [1.5, 2021]]


def test_parquet_files_in_class_folders_are_still_series(tmp_path):
    for name in ("run", "walk"):
        (tmp_path / name).mkdir()
        pd.DataFrame({"x": [0.5, 1.5]}).to_parquet(tmp_path / name / "part-1.parquet")
    assert read(tmp_path).arrays().x.shape == (2, 2, 1)


VECTORS = [[1.0, 2.0], [3.0, 6.0], None]


@pytest.mark.filterwarnings("ignore:.*missing values are filled in")
@pytest.mark.parametrize(
    "column",
    [
        pd.Series(VECTORS),
        pd.Series([one and np.float32(one) for one in VECTORS]),
        pl.Series([[1, 2], [3, 6], []]),
        pl.Series(VECTORS, dtype=pl.Array(pl.Float32, 2)),
    ],
)
def test_lists_of_one_length_are_features(tmp_path, column):
    library = pl if isinstance(column, pl.Series) else pd
    frame = library.DataFrame({"v": column, "w": [7, 7, 8], "y": [0.5, 1.5, 2.5]})
    x = [[1, 0, 2, 0, 7], [3, 0, 6, 0, 7], [2, 1, 4, 1, 8]]
    for source in sources(frame, tmp_path):
        examples = table(source, "y")
        assert examples.schema.features[::2] == ("v[1 of 2]", "v[2 of 2]", "w")
        assert examples.arrays().x.tolist() == x
        assert table(source, "y", columns=["V", "w"]).arrays().x.tolist() == x
        assert table(source, "y", ignore="v").schema.features == ("w",)
    for row in range(3):
        assert examples.schema.read(frame[row : row + 1]).arrays().x.tolist() == [x[row]]
    assert table(frame[:2], "v").arrays().y.tolist() == VECTORS[:2]
    for other in ([1.0, 2.0, 3.0], 1.0):
        with pytest.raises(DataError, match="row 1, column 'v': expected a list of 2 numbers"):
            examples.schema.read(library.DataFrame({"v": [other], "w": [7]}))


def test_lists_of_several_lengths_are_no_vectors():
    schema = table(pd.DataFrame({"v": [[1], [1, 2]], "y": [0.5, 1.5]}), "y").schema
    assert schema.read(pd.DataFrame({"v": [[1, 2]]})).arrays().x.tolist() == [[1, 0]]


def test_a_stored_index_after_a_vector_is_no_feature(tmp_path):
    frame = pd.DataFrame({"v": VECTORS[:2], "y": [0.5, 1.5]}, index=[9, 4])
    assert table(sources(frame, tmp_path)[1], "y").arrays().x.tolist() == VECTORS[:2]
