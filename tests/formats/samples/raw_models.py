"""Models that take raw data: how each sample was trained, and how it is asked."""

import numpy as np
import pandas as pd

import lamina as lm

ROWS = np.arange(60)
SALES = pd.DataFrame(
    {
        "day": pd.date_range("2024-01-01", periods=60),
        "shop": np.array(["north", "south", "east"])[ROWS % 3],
        "sold": 20.5 + 10 * (ROWS % 7) + ROWS * ROWS % 11,
    }
)
TEXTS = [f"a {mood} film, seen {n} times" for n in range(10) for mood in ("fine", "dull")]
MOODS = ["good", "bad"] * 10


def tokens():
    data = lm.data.text(TEXTS, MOODS)
    layers = [lm.Embedding(data.schema.vocabulary, 4), lm.GlobalAvgPool(), lm.Output(2)]
    net = lm.Sequential(layers, lm.Tokens(), seed=0)
    net.fit(data)
    return net


MODELS = {
    "table": (lambda: lm.train(SALES, "sold", epochs=2), lambda net: net.predict(SALES)),
    "ngrams": (
        lambda: lm.train(pd.DataFrame({"text": TEXTS, "mood": MOODS}), "mood", text="text"),
        lambda net: net.predict(TEXTS),
    ),
    "tokens": (tokens, lambda net: net.predict(TEXTS)),
    "forecast": (
        lambda: lm.forecast(SALES, "sold", horizon=3).model,
        lambda net: lm.forecast(SALES, model=net)["prediction"],
    ),
    "anomalies": (
        lambda: lm.anomalies(SALES[["shop", "sold"]]).model,
        lambda net: lm.anomalies(SALES, model=net)["score"],
    ),
}
