"""Learn Python's reference manual character by character, then write some more of it."""

import argparse
from pydoc_data.topics import topics

import numpy as np

import lamina as lm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=600)
parser.add_argument("--prompt", default="The statement ")
args = parser.parse_args()

text = " ".join(" ".join(topics.values()).split())
alphabet, tokens = np.unique(list(text + args.prompt), return_inverse=True)
tokens, prompt = tokens[: len(text)], tokens[len(text) :]
rng = np.random.default_rng(0)

net = lm.Sequential(
    [lm.Embedding(len(alphabet), 32), lm.LSTM(200), lm.Output(len(alphabet))],
    input=lm.Tokens(),
    updater=lm.Adam(5e-3),
    gradient_normalization=lm.ClipL2(25, per="network"),
    truncate=50,  # Each passage gives two updates, with the state carried from one to the next.
    seed=0,
)
LENGTH = 100
for step in range(1, args.steps + 1):
    passages = tokens[rng.integers(len(tokens) - LENGTH, size=(32, 1)) + np.arange(LENGTH + 1)]
    loss = net.step(passages[:, :-1], passages[:, 1:])
    if step % 100 == 0 or step == args.steps:
        print(f"step {step}: {loss / LENGTH / np.log(2):.2f} bits per character")

stream = net.stream()
chances, written = stream(prompt[None])[:, -1], args.prompt
for _ in range(400):
    sharpened = chances[0].astype(float) ** 1.5
    token = rng.choice(len(alphabet), p=sharpened / sharpened.sum())
    written += alphabet[token]
    chances = stream(np.array([token]))
print(written)
