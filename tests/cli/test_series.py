"""`lamina forecast` and `lamina anomalies`."""

from pathlib import Path

import pytest


@pytest.fixture
def sales(lamina):
    rows = [
        f"{shop},2024-01-{day:02},{start + 2 * day}"
        for shop, start in (("=1+1", 100), ("<b>007", 0))
        for day in range(1, 13)
    ]
    Path("sales.csv").write_text("\n".join(["shop,day,sold", *rows]))


def test_forecast_writes_rows_a_model_and_a_report(lamina, sales):
    run = lamina("forecast sales.csv --by shop --horizon 2 --save m.lamina --report r.html")
    assert list(run.rows[0]) == ["shop", "day", "prediction", "low", "high"]
    assert [(row["shop"], row["day"], round(float(row["prediction"]))) for row in run.rows] == [
        ("<b>007", "2024-01-13", 26),
        ("<b>007", "2024-01-14", 28),
        ("'=1+1", "2024-01-13", 126),
        ("'=1+1", "2024-01-14", 128),
    ]
    assert "seasonal naive" in run.err
    page = Path("r.html").read_text("utf-8")
    assert "sold, shop &lt;b&gt;007" in page
    assert "<b>007" not in page
    assert page.count('"name":"80% interval"') == page.count('"name":"seasonal naive"') == 2

    Path("newer.csv").write_text(Path("sales.csv").read_text("utf-8") + "\n=1+1,2024-01-13,126")
    newer = lamina("forecast newer.csv --model m.lamina --json").json
    assert [row["day"] for row in newer if row["shop"] == "=1+1"] == ["2024-01-14", "2024-01-15"]
    assert "lamina forecast" in lamina("predict m.lamina sales.csv").err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("forecast sales.csv --by shop -o sales.csv", "would destroy an input"),
        ("forecast sales.csv --by shop -o a --report a", "Two outputs"),
        ("forecast sales.csv --by shop -o m.lamina", "--save m.lamina"),
        ("forecast sales.csv --by shop --label solt", "Did you mean 'sold'"),
        ("forecast sales.csv --by shop --horizon 99999999", "5,000 steps at most"),
        ("anomalies sales.csv --by shop", "--window"),
        ("anomalies sales.csv --keep shops", "Did you mean 'shop'"),
    ],
)
def test_mistakes_are_named(lamina, sales, line, message):
    run = lamina(line)
    assert run.status == 1
    assert message in run.err


def test_anomalies_keeps_the_rows_in_order(lamina, sales):
    Path("sales.csv").write_text(Path("sales.csv").read_text("utf-8").replace("-05,10", "-05,900"))
    run = lamina("anomalies sales.csv --window 4 --by shop --save m.lamina")
    assert list(run.rows[0]) == ["shop", "day", "score", "unusual", "columns"]
    assert [row["shop"] for row in run.rows] == ["'=1+1"] * 12 + ["<b>007"] * 12
    (odd,) = (row for row in run.rows if row["unusual"] == "1")
    assert (odd["shop"], odd["day"], odd["columns"]) == ("<b>007", "2024-01-05", "sold")
    again = lamina("anomalies sales.csv --model m.lamina --keep-all").rows
    assert [row["score"] for row in again] == [row["score"] for row in run.rows]
    assert again[16]["sold"] == "900"
    assert "does not forecast" in lamina("forecast sales.csv --model m.lamina").err
