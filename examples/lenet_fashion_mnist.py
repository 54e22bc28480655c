"""Train LeNet on Fashion-MNIST (Xiao, Rasul and Vollgraf 2017), or on any folder of IDX files.

On Debian and Ubuntu, `apt install dataset-fashion-mnist` puts the data in the default folder.
"""

import argparse
from pathlib import Path

import lamina as lm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", type=Path, default="/usr/share/datasets/fashion-mnist")
parser.add_argument("--epochs", type=int, default=5)
args = parser.parse_args()


def read(part):
    files = [sorted(args.folder.glob(f"{part}-{kind}*")) for kind in ("images", "labels")]
    if not all(files):
        parser.error(f"{args.folder} has no {part}-images* and {part}-labels* files.\n{__doc__}")
    images, labels = (lm.data.read_idx(found[0]) for found in files)
    return images[..., None], labels


(x, y), test = read("train"), read("t10k")
batch_size = 64
steps = args.epochs * -(-len(x) // batch_size)

net = lm.Sequential(
    [
        lm.Conv2D(20, kernel=5, activation="relu"),
        lm.MaxPool2D(2),
        lm.Conv2D(50, kernel=5, activation="relu"),
        lm.MaxPool2D(2),
        lm.Dense(500, activation="relu"),
        lm.Output(int(y.max()) + 1),
    ],
    input=lm.Image(*x.shape[1:]),
    normalizer=lm.ImageScaler(),
    updater=lm.Adam(lm.CosineSchedule(2e-3, steps)),
    seed=123,
)
net.fit(x, y, epochs=args.epochs, batch_size=batch_size, progress=True)
print(net.evaluate(*test))
