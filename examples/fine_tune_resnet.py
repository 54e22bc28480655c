"""Fine-tunes ResNet-18, exports it, and checks the export in ONNX Runtime.

    python examples/fine_tune_resnet.py [FOLDER]

FOLDER has a subfolder of images for each class. Without it, the example makes one from Zalando's
Fashion-MNIST, which Debian ships as dataset-fashion-mnist. It needs the extras `data`, `hub` and
`onnx`, and onnxruntime. The model is written to fine_tuned.onnx.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

import lamina as lm

FASHION = Path("/usr/share/datasets/fashion-mnist")
GARMENTS = {1: "trouser", 3: "dress", 5: "sandal", 7: "sneaker", 8: "bag"}
PER_CLASS = 100


def write_garments(folder):
    """Some of Fashion-MNIST's photographs, as PNG files in a subfolder for each class."""
    if not FASHION.is_dir():
        sys.exit("Give a folder of images, or run: apt-get install dataset-fashion-mnist")
    images = lm.data.read_idx(FASHION / "t10k-images-idx3-ubyte.gz")
    labels = lm.data.read_idx(FASHION / "t10k-labels-idx1-ubyte.gz")
    for label, name in GARMENTS.items():
        (folder / name).mkdir()
        for number, image in enumerate(images[labels == label][:PER_CLASS]):
            Image.fromarray(image).save(folder / name / f"{number}.png")
    return folder


def fine_tune(folder, size, epochs):
    net = lm.train(folder, pretrained="timm/resnet18.a1_in1k", size=size, epochs=epochs)
    print(f"Held-out accuracy: {net.metadata['validation']['accuracy']:.3f}")

    net.export("fine_tuned.onnx")
    x = next(net.schema.load(folder).batches(64, shuffle=True)).x
    (theirs,) = onnxruntime.InferenceSession("fine_tuned.onnx").run(None, {"image": x})
    ours = net.predict(x)
    np.testing.assert_allclose(theirs, ours, atol=1e-4)
    print(f"ONNX Runtime's probabilities differ by at most {abs(theirs - ours).max():.1e}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--size", type=int, default=128, help="the side of the images")
    parser.add_argument("--epochs", type=int, default=4)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        fine_tune(given.folder or write_garments(Path(scratch)), given.size, given.epochs)


if __name__ == "__main__":
    main()
