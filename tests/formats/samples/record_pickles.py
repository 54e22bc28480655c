"""Record pickles with the installed release. Once released, they never change.

From the repository's root: PYTHONPATH=tests python tests/formats/samples/record_pickles.py
"""

import io
import pickle
import tempfile
import zipfile
from pathlib import Path

import numpy as np
from layers.harness import all_cases, has_loss
from PIL import Image

import lamina as lm
from lamina.formats.native import VERSION

FOLDER = Path(__file__).with_name(f"version-{VERSION}")
UPDATERS = (lm.Adam(0.01), lm.Nadam(0.01), lm.Nesterovs(0.01), lm.AMSGrad(0.01), lm.RmsProp(0.01))


def layers():
    """Each layer's case in mid-training, with a batch and what two more steps give."""
    for number, case in enumerate(all_cases()):
        net, x = case.build(updater=UPDATERS[number % len(UPDATERS)]), case.inputs(batch=2)
        trains = has_loss(net)
        y = case.labels(net, x, batch=2) if trains else None
        if trains:
            net.step(x, y)
        stored, prediction = pickle.dumps(net), net.predict(x)
        for _ in range(2 * trains):
            net.step(x, y)
        record = {"x": x, "y": y, "trains": trains, "prediction": prediction, "params": net.params}
        yield f"layers/{case.name}", stored, record


def from_readers(scratch):
    """Networks with each kind of schema and a fitted normalizer, and their histories."""
    rng = np.random.default_rng(0)
    for number in range(8):
        for kind in ("images", "series"):
            (scratch / kind / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        name = f"{'ab'[number % 2]}/{number}"
        pixels = rng.integers(256, size=(6, 6, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(scratch / f"images/{name}.png")
        rows = "".join(f"{u:.3f},{v:.3f}\n" for u, v in rng.normal(size=(4 + number, 2)))
        (scratch / f"series/{name}.csv").write_text("u,v\n" + rows)
    rows = (
        f"{7 * i % 11}.5,2024-03-{i + 13},{('red', 'green', 'blue')[i % 3]},{'ab'[i % 2]}\n"
        for i in range(12)
    )
    (scratch / "table.csv").write_text("size,day,colour,kind\n" + "".join(rows))
    sources = {
        "table.csv": (lm.data.table(scratch / "table.csv", "kind"), [], 5, lm.Standardize()),
        "images": (lm.data.images(scratch / "images"), [], lm.Image(6, 6, 3), lm.ImageScaler()),
        "series": (
            lm.data.series(scratch / "series"),
            [lm.LSTM(3), lm.LastStep()],
            lm.Series(2),
            lm.MinMax(),
        ),
    }
    for name, (data, first, given, normalizer) in sources.items():
        stack = [*first, lm.Dense(4), lm.Output(2)]
        net = lm.Sequential(stack, given, normalizer=normalizer, seed=1, dtype="float64")
        history = net.fit(data, epochs=2, batch_size=4)
        stored, prediction = pickle.dumps((net, history)), net.predict(scratch / name)
        net.fit(scratch / name, batch_size=4)
        yield f"readers/{name}", stored, {"prediction": prediction, "params": net.params}


def estimators():
    x = np.random.default_rng(0).normal(size=(40, 3))
    options = {"epochs": 3, "random_state": 0}
    for model, y, method in (
        (
            lm.sklearn.Classifier(hidden=4, **options),
            np.where(x[:, 0] > 0, "up", "down"),
            "predict_proba",
        ),
        (lm.sklearn.Regressor(hidden=4, **options), 100 + x[:, 0], "predict"),
        (lm.sklearn.OutlierDetector(**options), None, "decision_function"),
    ):
        model.fit(x, y)
        record = {"x": x, "method": method, "result": getattr(model, method)(x)}
        yield f"estimators/{type(model).__name__}", pickle.dumps(model), record


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        zipfile.ZipFile(FOLDER / "pickles.zip", "x", zipfile.ZIP_DEFLATED) as archive,
    ):
        for name, stored, record in (*layers(), *from_readers(Path(folder)), *estimators()):
            archive.writestr(f"{name}.pickle", stored)
            np.save(expected := io.BytesIO(), record)
            archive.writestr(f"{name}.npy", expected.getvalue())
        for file in sorted(Path(folder).rglob("*.*")):
            archive.write(file, f"data/{file.relative_to(folder)}")
