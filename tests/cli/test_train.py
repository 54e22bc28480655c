import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn import datasets
from sklearn.model_selection import train_test_split

import lamina as lm
from lamina.cli.commands import train


@pytest.mark.parametrize("load", [datasets.load_wine, datasets.load_breast_cancer])
def test_the_default_network_learns_real_tables_however_they_are_saved(lamina, load):
    data = load()
    frame = pd.DataFrame(data.data, columns=data.feature_names)
    frame["kind"] = data.target_names[data.target]
    known, unseen = train_test_split(frame, random_state=0, stratify=frame["kind"])
    known.to_csv("known.csv", index=False)
    unseen.to_csv("unseen.csv", index=False)
    assert lamina("train known.csv --label kind -o m.lamina").status == 0

    clean = lamina("predict m.lamina unseen.csv")
    accuracy = np.mean([row["prediction"] for row in clean.rows] == unseen["kind"])
    assert accuracy >= 0.94
    assert lamina("evaluate m.lamina unseen.csv --json").json["accuracy"] == accuracy

    def save_untidily(part, name):
        table = part.to_csv(sep=";", decimal=",", index_label="Sample ID", lineterminator="\r\n")
        Path(name).write_bytes(f"Lab results, 2024\r\n\r\n{table};;\r\n".encode("utf-8-sig"))

    save_untidily(known, "untidy.csv")
    save_untidily(unseen.iloc[:, -2::-1], "reordered.csv")
    assert lamina("train untidy.csv --label kind -o m.lamina").status == 0
    assert lamina("predict m.lamina reordered.csv").out == clean.out


def test_a_quantity_is_predicted_in_its_own_units(lamina, fruit):
    assert lamina("train fruit.csv --label weight --json").json["r2"] > 0.95
    row = lamina("predict model.lamina fruit.csv").rows[3]
    assert list(row) == ["prediction"]
    assert float(row["prediction"]) == pytest.approx(1150.25, abs=25)


@pytest.mark.parametrize(
    ("label", "line"),
    [
        ("size", "Classification: learning 'size' as 2 classes."),
        ("weight", "Regression: learning 'weight' as a quantity."),
    ],
)
def test_the_first_line_says_what_the_labels_are(lamina, fruit, label, line):
    first, second, *_ = lamina(f"train fruit.csv --label {label} --epochs 1").err.splitlines()
    assert first.startswith(line)
    assert second == "note: Column 'id' is left out: it is an ID."


def test_a_quantity_keeps_its_precision_up_to_the_printed_prediction(lamina):
    rows = [f"{1.7e9 + n % 40},{2.7e9 + 0.5 + n % 40}" for n in range(200)]
    Path("t.csv").write_text("\n".join(["start,end", *rows]))
    assert lamina("train t.csv --label end --epochs 20").status == 0
    found = [float(row["prediction"]) for row in lamina("predict model.lamina t.csv").rows]
    np.testing.assert_allclose(np.array(found) - 2.7e9, 0.5 + np.arange(200) % 40, atol=4)


def test_a_folder_of_images(lamina, rng):
    for number in range(40):
        pixels = rng.integers(0, 100, (8, 8), np.uint8)
        pixels[4 * (number % 2) :][:4] += 150
        folder = Path("images", ["top", "bottom"][number % 2])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    assert lamina("train images --flip --epochs 10 --json").json["accuracy"] == 1
    rows = lamina("predict model.lamina images").rows
    assert len(rows) == 40
    assert all(row["file"].startswith(row["prediction"]) for row in rows)


@pytest.mark.parametrize("label", ["mood", "sign"])
def test_a_folder_of_series_labelled_whole_or_by_step(lamina, rng, label):
    Path("series").mkdir()
    for number in range(20):
        x = rng.choice([-1, 1], 5 + number % 3) * (1.5 + 3 * (number % 2))
        frame = pd.DataFrame({"x": x, "mood": ["calm", "wild"][number % 2], "sign": x > 0})
        frame[["x", label]].to_csv(f"series/{number:02}.csv", index=False)
    assert lamina(f"train series --label {label} --epochs 30 --json").json["accuracy"] > 0.9
    rows = lamina("predict model.lamina series").rows
    assert sum(row["file"] == "01.csv" for row in rows) == (6 if label == "sign" else 1)


def test_an_interrupted_run_resumes_to_the_same_model(lamina, fruit, monkeypatch):
    line = "train fruit.csv --label size --epochs 3"
    assert lamina(f"{line} -o unbroken.lamina").status == 0

    def press_control_c(self, net, logs):
        if logs["iteration"] == 3:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(train._Log, "on_step", press_control_c)
        stopped = lamina(line)
    assert stopped.status == 130
    assert "--resume model.checkpoint.lamina" in stopped.err
    assert "--resume model.checkpoint.lamina" in lamina(f"{line} --seed 1").err
    assert [path.name for path in Path().glob("*checkpoint*")] == ["model.checkpoint.lamina"]
    assert lamina(f"{line} --resume model.checkpoint.lamina").status == 0
    assert (lm.load("model.lamina").params == lm.load("unbroken.lamina").params).all()
    assert not Path("model.checkpoint.lamina").exists()


def test_validation_data_takes_the_place_of_a_split(lamina, fruit):
    Path("few.csv").write_text("size,colour,weight,width\nbig,red,1350,7.5\n")
    result = lamina("train fruit.csv --label size --validation few.csv --balance --json").json
    assert (result["examples"], result["count"], result["accuracy"]) == (80, 1, 1)


def test_the_demo_learns_digits(lamina):
    assert lamina("demo --json").json["accuracy"] >= 0.97
    assert lm.load("digits.lamina").predict(np.zeros((1, 8, 8, 1))).shape == (1, 10)


def test_the_model_remembers_the_figures_that_were_printed(lamina, fruit):
    printed = lamina("train fruit.csv --label size --plain --epochs 1 --json").json
    assert lm.load("model.lamina").metadata["validation"]["loss"] == printed["loss"]
