"""The commands on a file that Keras saved."""

import tarfile
from pathlib import Path

import numpy as np
import pytest

import lamina as lm

RECORDED = Path(__file__).parents[1] / "formats/keras/recorded.tar.xz"


@pytest.fixture
def record(lamina):
    """Writes model.keras, a classifier of images that gives logits, and data.npz."""
    with tarfile.open(RECORDED) as archive:
        for suffix in ("keras", "npz"):
            content = archive.extractfile(f"usual_images-3.16.{suffix}").read()
            Path(f"model.{suffix}").write_bytes(content)
    found = dict(np.load("model.npz"))
    np.savez("data.npz", x=found["x0"], y=found["labels0"])
    return found


def test_info_and_profile_name_its_layers(lamina, record):
    names = [layer["name"] for layer in lamina("info model.keras --json").json["layers"]]
    assert names[:2] == ["normalization", "conv2d"]
    assert "conv2d" in lamina("profile model.keras --batch-size 2").out


def test_predict_and_evaluate_judge_its_logits(lamina, record):
    classes = record["y0"].argmax(axis=1)
    rows = lamina("predict model.keras data.npz").rows
    assert [int(row["prediction"]) for row in rows] == classes.tolist()
    metrics = lamina("evaluate model.keras data.npz --json").json
    assert metrics["accuracy"] == np.mean(classes == record["labels0"])
    odds = np.exp(record["y0"].astype(float))
    right = odds[range(4), record["labels0"]] / odds.sum(axis=1)
    assert [
        float(row[f"p_{y}"]) for row, y in zip(rows, record["labels0"], strict=True)
    ] == pytest.approx(right, rel=1e-3)
    assert metrics["log_loss"] == pytest.approx(-np.log(right).mean(), rel=1e-3)


@pytest.mark.parametrize("suffix", ["lamina", "onnx", "zip"])
def test_convert(lamina, record, suffix):
    assert lamina(f"convert model.keras out.{suffix}").status == 0
    np.testing.assert_allclose(lm.load(f"out.{suffix}").predict(record["x0"]), record["y0"], 1e-4)
