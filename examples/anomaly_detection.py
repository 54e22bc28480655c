"""A variational autoencoder that has never seen a 4 finds the 4s, and draws its latent space."""

import argparse

from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import lamina as lm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=150)
parser.add_argument("--plot", default="latent_space.png")
args = parser.parse_args()

UNSEEN = 4
x, y = load_digits(return_X_y=True)
x, x_test, y, y_test = train_test_split(x / 16, y, random_state=0, stratify=y)

vae = lm.VAE(2, encoder=(128, 64), decoder=(64, 128), distribution=lm.Bernoulli())
net = lm.Sequential([vae], input=64, updater=lm.Adam(2e-3), seed=0)
net.pretrain(x[y != UNSEEN], epochs=args.epochs, batch_size=64)

surprise = -net[0].reconstruction_log_probability(x_test, samples=64)
print(f"ROC area for the unseen digit: {roc_auc_score(y_test == UNSEEN, surprise):.3f}")

figure = Figure(figsize=(6, 5), layout="constrained")
axes = figure.subplots()
code = net[0].encode(x_test)
for digit in range(10):
    style = {"marker": "x", "color": "black"} if digit == UNSEEN else {"s": 14}
    axes.scatter(*code[y_test == digit].T, label=str(digit), **style)
axes.set(title="Held-out digits in the latent space", xlabel="code 1", ylabel="code 2")
figure.legend(loc="outside right center")
figure.savefig(args.plot)
print(f"wrote {args.plot}")
