"""A generator learns to draw digits through a frozen discriminator, whose weights it shares."""

import argparse

import numpy as np
from sklearn.datasets import load_digits

import lamina as lm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=10000)
args = parser.parse_args()

real = load_digits().data / 16
rng = np.random.default_rng(0)
NOISE, BATCH = 16, 64

drawing = [lm.Dense(128, "relu"), lm.Dense(128, "relu"), lm.Dense(64, "sigmoid")]
judging = [lm.Dense(128, "leaky_relu"), lm.Dense(128, "leaky_relu"), lm.Output(1)]
updater = lm.Adam(5e-4, beta1=0.5)

# One flat vector holds all the weights. The other two networks live in its halves.
gan = lm.Sequential([*drawing, *map(lm.Frozen, judging)], NOISE, updater=updater, seed=0)
split = sum(len(gan[i].params) for i in range(len(drawing)))
generator = lm.Sequential(drawing, NOISE, params=gan.params[:split])
discriminator = lm.Sequential(judging, 64, params=gan.params[split:], updater=updater)


def draw(count):
    return generator.predict(rng.normal(size=(count, NOISE)))


def distance():
    """The mean distance from a drawing to the real digit that is most like it."""
    return np.mean([np.linalg.norm(real - drawn, axis=1).min() for drawn in draw(200)])


before = distance()
for _ in range(args.steps):
    images = np.concatenate([real[rng.integers(len(real), size=BATCH)], draw(BATCH)])
    discriminator.step(images, np.repeat([0.9, 0.0], BATCH))
    gan.step(rng.normal(size=(BATCH, NOISE)), np.ones(BATCH))

for row in np.hstack(np.pad(draw(8).reshape(-1, 8, 8), [(0, 0), (0, 0), (0, 2)])):
    print("".join(" .:+#"[round(4 * value)] for value in row))
print(f"distance to the nearest real digit: {before:.2f} before, {distance():.2f} after")
