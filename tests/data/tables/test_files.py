"""One table, saved in the ways that people save one."""

import bz2
import csv
import datetime
import gzip
import io
import lzma
import zipfile

import openpyxl
import pandas as pd
import pytest

from lamina import ConfigError, DataError
from lamina.data import Sheet, series, table

NAMES = ["größe", "price", "kind"]
ROWS = [[n + 0.125, 1000 - 7 * n, ["café", "thé"][n % 2]] for n in range(1, 13)]
X, Y = [row[:2] for row in ROWS], [n % 2 for n in range(1, 13)]


def text(rows, form=",".join):
    return "".join(form([str(cell) for cell in row]) + "\n" for row in rows)


def zipped(**files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def contents(examples):
    batch = examples.arrays()
    return batch.x.tolist(), None if batch.y is None else batch.y.tolist()


CLEAN = text([NAMES, *ROWS])
NAMED_ROWS = [NAMES, *([f"r{n}", *row] for n, row in enumerate(ROWS))]
SAVED = {
    "Windows-1252": CLEAN.encode("cp1252"),
    "UTF-16": text([NAMES, *ROWS], "\t".join).encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip of Windows-1252": gzip.compress(CLEAN.encode("cp1252")),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped(table=CLEAN),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "single spaces": text([NAMES, *ROWS], " ".join),
    "aligned right": text([NAMES, *ROWS], lambda row: "".join(f"{cell:>9}" for cell in row)),
    "aligned left, with a title and a rule": "Prices in the spring of 2024\n"
    + text([NAMES, ["-----"] * 3, *ROWS], lambda row: "".join(f"{cell:9}" for cell in row)),
    "runs of tabs": text([NAMES, *ROWS], lambda row: f"{row[0]}  {row[1]}\t{row[2]}"),
    "R's row names": text(NAMED_ROWS, "\t".join),
    "R's write.table": text(NAMED_ROWS, lambda row: " ".join(f'"{cell}"' for cell in row)),
    "R's row names with commas": text(NAMED_ROWS),
    "NumPy's savetxt": "# " + text([NAMES, *ROWS], " ".join),
    "doubled tabs": text([NAMES, *ROWS], "\t".join).replace("5\t9", "5\t\t9", 3),
    "Markdown": text([NAMES, ["---"] * 3, *ROWS], " | ".join),
    "a printed frame": pd.DataFrame(ROWS, columns=NAMES).to_string(),
    "a second block": text(
        [NAMES, *ROWS[:5], ["", "", ""], ["The south", "", ""], NAMES, *ROWS[5:]]
    ),
    "a workbook": workbook(S=[NAMES, *ROWS]),
    "a workbook with margins and notes": workbook(
        About=[["column", "meaning"], *([name, "see the form"] for name in NAMES)],
        Empty=[],
        Data=[[], [None, "Prices"], *([None, *row] for row in [NAMES, *ROWS])],
    ),
}


@pytest.mark.parametrize("way", SAVED)
def test_every_format_gives_the_clean_result(write, way):
    path, schema = write(SAVED[way], "table.data"), table(write(CLEAN), "kind").schema
    learnt = table(path, "kind")
    assert (learnt.schema.features, learnt.schema.classes) == (("größe", "price"), ("café", "thé"))
    assert contents(learnt) == contents(schema.read(path)) == (X, Y)


def test_aligned_cells_may_hold_spaces_or_nothing(write):
    frame = pd.DataFrame(
        {"town": ["New York", "Bath"] * 3, "top speed": [1.5, None, 3, 4, 5, 6.5], "y": 0.5}
    )
    path = write(frame.to_string(index=False, na_rep=""))
    with pytest.warns(UserWarning, match="1 in 'top speed'"):
        x = contents(table(path, "y"))[0]
    assert x[:3] == [[0, 1, 1.5, 0], [1, 0, pytest.approx(4), 1], [0, 1, 3, 0]]


@pytest.mark.parametrize(
    "content", ["a b y\n1 2 p\n3 q\n4 5 p\n", "a  b    y\n100  2  p\n3       q\n4  500  p\n"]
)
def test_a_short_row_between_spaces_is_not_shifted(write, content):
    with pytest.raises(DataError, match="line 3 has 2 cells where the header has 3"):
        table(write(content), "y")


@pytest.mark.parametrize(
    "comment",
    ["Dear team,\nthe box came late, wet, and torn.\nBye", "a,1,b\nc,2,d\n", "x" * 200_000],
)
def test_a_quoted_cell_may_hold_anything(write, comment):
    csv.writer(file := io.StringIO()).writerows(
        [["note", "n", "y"], [comment, 1, "p"], ["", 2, "q"]]
    )
    assert contents(table(write(file.getvalue()), "y", ignore="note")) == ([[1], [2]], [0, 1])


def test_a_file_of_one_column_keeps_its_decimal_commas_and_gaps(write):
    schema = table(write("a;y\n1,5;p\n2,5;q\n"), "y").schema
    with pytest.warns(UserWarning, match="1 in 'a'"):
        assert contents(schema.read(write('a\n3,5\n""\n4,5\n')))[0] == [[3.5], [2], [4.5]]


def test_the_encoding_may_show_late_in_the_file(write):
    content = "a,kind\n" + "1.5,tea\n" * 20_000 + "2.5,café\n"
    for encoding in ("cp1252", "utf-8"):
        assert table(write(content.encode(encoding)), "kind").schema.classes == ("café", "tea")


def test_a_given_encoding_is_remembered(write):
    path = write("city,y\nŁódź,żółw\nGdańsk,koń\n".encode("cp1250"))
    schema = table(path, "y", encoding="cp1250").schema
    assert schema.classes == ("koń", "żółw")
    for encoding in ("cp1250", "utf-8", "utf-16"):
        assert contents(schema.read(write("city\nŁódź\n".encode(encoding))))[0] == [[0, 1]]


def test_a_sheet_is_chosen_and_remembered(write):
    path = write(workbook(old=[NAMES, *ROWS[:2]], new=[NAMES, *ROWS]), "t.xlsx")
    with pytest.raises(DataError, match=r"several sheets: old, new\. Name one with --sheet"):
        table(path, "kind")
    with pytest.raises(DataError, match=r"no sheet 'newer'\. It has: old, new"):
        table(path, "kind", sheet="newer")
    schema = table(path, "kind", sheet="new").schema
    assert contents(schema.read(path)) == contents(table(path, "kind", sheet=2)) == (X, Y)
    assert len(schema.read(Sheet(path, sheet="old"))) == 2


def test_a_workbooks_cells_keep_their_types(write):
    rows = [
        ["at", "took", "ok", "text", "y"],
        [datetime.datetime(1970, 1, 2, 6), datetime.timedelta(hours=36), True, "0,5", 1.234],
        [datetime.date(1970, 2, 1), datetime.timedelta(hours=6), False, "1,234", 2],
    ]
    examples = table(write(workbook(S=rows), "t.xlsx"), "y", decimal=",")
    assert contents(examples) == ([[1.25, 1.5, 1, 0.5], [31, 0.25, 0, 1.234]], [[1.234], [2]])


def test_series_may_be_compressed(write, tmp_path):
    write(gzip.compress(b"x\n1.5\n2.5\n"), "a.csv.gz")
    assert series(tmp_path).arrays().x.tolist() == [[[1.5], [2.5]]]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (gzip.compress(CLEAN.encode())[:-20], {}, "damaged or incomplete"),
        (workbook(S=[NAMES, *ROWS])[:500], {}, "damaged or incomplete"),
        (b"\xd0\xcf\x11\xe0" + bytes(100), {}, "cannot be read as a workbook"),
        (zipped(a=CLEAN, b=CLEAN), {}, "several files"),
        (b"PAR1 and no more", {}, "cannot be read as Parquet"),
        ('[{"a": 1, "kind": 2}]', {}, "holds JSON"),
        ("a,kind\n1,p\n".encode("utf-16-le"), {}, "--encoding utf-16-le"),
        (CLEAN.encode("cp1252"), {"encoding": "utf-8"}, "line 1: the text is not utf-8"),
        (CLEAN, {"encoding": "latin-99"}, "Unknown encoding 'latin-99'"),
        (CLEAN, {"sheet": "S"}, "not a workbook"),
        (text(ROWS), {}, "--no-header"),
        ("1.5,2,other\n2.5,3,kind\n3.5,4,kind\n", {}, "--no-header"),
        ("a,kind\n1,5,p\n2,5,q\n3,5,p\n", {}, "line 2 has more cells"),
        ("a\tkind\t\n1\tp\tlate\n2\tq\tearly\n", {}, "line 2 has more cells"),
        ("at,kind\n01/02/2024,p\n01/13/2024,q\n", {"dates": "day-first"}, "line 3.* not day-first"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_errors_name_the_real_cause(write, content, options, message):
    with pytest.raises((DataError, ConfigError), match=message):
        table(write(content), "kind", **options)
