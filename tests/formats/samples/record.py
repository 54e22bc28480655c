"""Record the samples of the present format version. Once released, they never change.

From the repository's root: PYTHONPATH=tests python tests/formats/samples/record.py
"""

import io
import tempfile
import zipfile
from pathlib import Path

import numpy as np
from formats.samples.raw_models import MODELS
from layers.harness import all_cases

import lamina as lm
from lamina.formats.native import VERSION

FOLDER = Path(__file__).with_name(f"version-{VERSION}")
TABLE = "weight,colour,fruit\n" + "".join(
    f"{100 + 7 * i},{('red', 'green', 'yellow')[i % 3]},{('apple', 'pear')[i % 2]}\n"
    for i in range(12)
)


def trained():
    """A model from a table, saved in mid-epoch, and what the rest of its run gives."""
    (FOLDER / "fruit.csv").write_text(TABLE)
    data = lm.data.table(FOLDER / "fruit.csv", label="fruit")

    class Save(lm.Listener):
        def on_step(self, net, logs):
            if net.iteration == 4:
                net.save(FOLDER / "fruit.lamina")

    layers = [lm.Dense(5, activation="tanh", name="hidden"), lm.BatchNorm(), lm.Output(2)]
    net = lm.Sequential(layers, 4, normalizer=lm.Standardize(), l2=0.01, seed=1)
    net.metadata = {"about": "fruit"}
    net.fit(data, epochs=2, batch_size=4, listeners=[Save()])
    np.save(FOLDER / "fruit-final.npy", net.params)


def catalogue():
    """Each layer's case, with its input and prediction."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        zipfile.ZipFile(FOLDER / "catalogue.zip", "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for case in all_cases():
            net, x = case.build(), case.inputs(batch=2)
            net.save(Path(scratch, "net"))
            archive.write(Path(scratch, "net"), f"{case.name}.lamina")
            named = x if isinstance(x, dict) else dict.fromkeys(net.inputs, x)
            np.savez(arrays := io.BytesIO(), prediction=net.predict(x), **named)
            archive.writestr(f"{case.name}.npz", arrays.getvalue())


def raw_models():
    """Each in int8, which keeps them small and covers that form of the file too."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        zipfile.ZipFile(FOLDER / "raw-models.zip", "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for name, (train, ask) in MODELS.items():
            train().save(path := Path(scratch, "net"), precision="int8")
            archive.write(path, f"{name}.lamina")
            np.save(answer := io.BytesIO(), ask(lm.load(path)))
            archive.writestr(f"{name}.npy", answer.getvalue())


if __name__ == "__main__":
    FOLDER.mkdir()
    trained()
    catalogue()
    raw_models()
