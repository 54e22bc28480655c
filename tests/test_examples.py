"""Each example runs, briefly, and learns something."""

import re
import runpy
import struct
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

EXAMPLES = Path(__file__).parents[1] / "examples"

# The arguments, where the output gives a figure, and the range that shows learning.
RUNS = {
    "anomaly_detection": ("--epochs 25", r"unseen digit: (\S+)", 0.8, 1),
    "classify_sequences": ("--epochs 8", r"held-out accuracy: (\S+)", 0.6, 1),
    "fine_tune": ("", r"unchanged: True\n.*images: (\S+)", 0.8, 1),
    "fine_tune_resnet": ("images --size 32 --epochs 1", r"differ by at most (\S+)\.", 0, 1e-4),
    "gan": ("--steps 1500", r"before, (\S+) after", 0, 2),
    "generate_text": ("--steps 12", r"(\S+) bits per", 0, 5),
    "lenet_fashion_mnist": (". --epochs 3", r"(?i)accuracy\s+([\d.]+)", 0.8, 1),
    "transformer": ("--steps 80 --heads 1 --blocks 1", r"(\S+) bits per held-out", 0, 4.2),
    "workspaces": ("", r"(?s)Same centres: True.*?(\d+)% of the images", 60, 100),
}


def write_digits(folder):
    """As IDX files and as folders of images, for the examples that take the user's own."""
    digits = load_digits()
    images = np.kron(digits.images * 15, np.ones((2, 2))).astype(np.uint8)
    for part, rows in {"train": slice(1000), "t10k": slice(1000, None)}.items():
        for kind, array in {"images": images, "labels": digits.target.astype(np.uint8)}.items():
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array[rows].shape)
            (folder / f"{part}-{kind}-ubyte").write_bytes(header + array[rows].tobytes())
    for i, label in enumerate(digits.target[:50]):
        (folder / "images" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[i]).save(folder / "images" / str(label) / f"{i}.png")


def require_hub():
    try:
        huggingface_hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except Exception as error:
        pytest.skip(f"the Hugging Face hub cannot be reached: {error!r:.80}")


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.py")))
def test_an_example_learns(name, tmp_path, monkeypatch, capsys):
    arguments, pattern, least, most = RUNS[name]
    if name == "fine_tune_resnet":
        require_hub()
    write_digits(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name, *arguments.split()])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    printed = capsys.readouterr().out
    found = re.search(pattern, printed)
    assert found and least <= float(found[1]) <= most, printed
