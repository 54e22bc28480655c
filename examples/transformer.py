"""Train a small causal transformer on the characters of Python's own help texts, and sample it."""

import argparse
from pydoc_data.topics import topics

import numpy as np

import lamina as lm

CONTEXT, WIDTH, HEADS, BLOCKS, BATCH = 64, 64, 4, 2, 16


def transformer(vocabulary, steps):
    """Blocks of attention and a dense network, each with a norm before it and a path around it."""
    nodes, last = {"embedded": (lm.Embedding(vocabulary, WIDTH), "characters")}, "embedded"
    for block in range(BLOCKS):
        branches = {
            f"attention{block}": [lm.MultiHeadAttention(HEADS, causal=True, rotary=True)],
            f"dense{block}": [lm.Dense(4 * WIDTH, activation="relu"), lm.Dense(WIDTH)],
        }
        for name, layers in branches.items():
            nodes[name] = ([lm.RMSNorm(), *layers], last)
            nodes[f"after_{name}"] = (lm.Add(), last, name)
            last = f"after_{name}"
    nodes["normed"] = (lm.RMSNorm(), last)
    nodes["next"] = (lm.Output(vocabulary), "normed")
    updater = lm.Adam(lm.CosineSchedule(6e-3, steps))
    return lm.Graph({"characters": lm.Tokens()}, nodes, ["next"], updater=updater, seed=0)


def windows(text, starts):
    """Pieces of the text, and the character that follows each of theirs."""
    pieces = text[starts[:, None] + np.arange(CONTEXT + 1)]
    return pieces[:, :-1], pieces[:, 1:]


def sample(net, prompt, length, rng, temperature=0.6):
    written = list(prompt)
    for _ in range(length):
        odds = net.predict(np.array([written[-CONTEXT:]]))[0, -1].astype(float) ** (1 / temperature)
        written.append(rng.choice(len(odds), p=odds / odds.sum()))
    return written


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000, help="number of updates")
    steps = parser.parse_args().steps

    # Some topics repeat others, and a repeat must not reach the held-out text.
    paragraphs = dict.fromkeys("\n\n".join(topics.values()).split("\n\n"))
    alphabet, text = np.unique(list(" ".join(" ".join(paragraphs).split())), return_inverse=True)
    train, test = np.split(text, [len(text) * 19 // 20])
    held_out = windows(test, np.arange(0, len(test) - CONTEXT, CONTEXT))
    shares = np.bincount(text) / len(text)
    print(f"Letter frequencies alone: {-shares @ np.log2(shares):.2f} bits per character")

    net, rng = transformer(len(alphabet), steps), np.random.default_rng(0)
    for step in range(1, steps + 1):
        net.step(*windows(train, rng.integers(len(train) - CONTEXT, size=BATCH)))
        if step % 250 == 0 or step == steps:
            bits = net.loss(*held_out) / CONTEXT / np.log(2)
            print(f"Step {step}: {bits:.2f} bits per held-out character")
    print("".join(alphabet[sample(net, test[:CONTEXT], 200, rng)]))


if __name__ == "__main__":
    main()
