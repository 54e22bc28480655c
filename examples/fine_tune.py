"""Learn the digits 0 to 4, then reuse the frozen trunk for 5 to 9, from ten images of each."""

import numpy as np
from sklearn.datasets import load_digits

import lamina as lm

digits = load_digits()
x, y = digits.images[..., None] / 16, digits.target

base = lm.Sequential(
    [
        lm.Conv2D(16, kernel=3, padding="same", activation="relu"),
        lm.Conv2D(32, kernel=3, activation="relu"),
        lm.MaxPool2D(2, name="trunk"),
        lm.Dropout(0.2),
        lm.Output(5),
    ],
    input=lm.Image(8, 8, 1),
    seed=0,
)
base.fit(x[y < 5], y[y < 5], epochs=10)

x, y = x[y >= 5], y[y >= 5] - 5
order = np.random.default_rng(0).permutation(len(y))
few = np.concatenate([order[y[order] == digit][:10] for digit in range(5)])
rest = np.setdiff1d(order, few)

tuned = base.cut("trunk").freeze().append(lm.Output(5)).with_options(updater=lm.Adam(1e-2))
tuned.fit(x[few], y[few], epochs=50, batch_size=10)

print(tuned.summary())
print(f"trunk unchanged: {np.array_equal(tuned[1].params, base[1].params)}")
print(f"accuracy on {len(rest)} unseen images: {tuned.evaluate(x[rest], y[rest]).accuracy:.3f}")
