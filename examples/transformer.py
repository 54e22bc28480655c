"""Train a character GPT on a text file, and write more such text through the key-value cache."""

import argparse
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import lamina as lm

CONTEXT, HEAD_SIZE, BATCH = 128, 32, 16


def gpt(vocabulary, steps, heads=4, blocks=4):
    layers = [
        lm.Embedding(vocabulary, heads * HEAD_SIZE),
        *[lm.TransformerBlock(heads, causal=True, rotary=True) for _ in range(blocks)],
        lm.LayerNorm(),
        lm.Output(vocabulary),
    ]
    return lm.Sequential(layers, input=lm.Tokens(), updater=adam(steps), seed=0)


def adam(steps):
    return lm.Adam(lm.CosineSchedule(3e-3, steps, warmup=steps // 20), beta2=0.99)


def python_manual():
    """Some topics repeat others, and a repeat must not reach the held-out text."""
    paragraphs = dict.fromkeys("\n\n".join(topics.values()).split("\n\n"))
    return " ".join(" ".join(paragraphs).split())


def windows(tokens, starts):
    """Pieces of the text, and the character that follows each of theirs."""
    pieces = tokens[starts[:, None] + np.arange(CONTEXT + 1)]
    return pieces[:, :-1], pieces[:, 1:]


def generate(net, prompt, length, rng, temperature=0.7):
    """Each character is one step of a stream, which has cached all that came before."""
    stream, written = net.predictor().stream(), list(prompt)
    room = 0
    for _ in range(length):
        if room:
            odds, room = stream(written[-1:])[0], room - 1
        else:  # It never learned to look further back, so it starts again from half a context.
            stream.reset()
            odds, room = stream([written[-CONTEXT // 2 :]])[0, -1], CONTEXT // 2
        odds = odds.astype(float) ** (1 / temperature)
        written.append(rng.choice(len(odds), p=odds / odds.sum()))
    return written


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="UTF-8; by default Python's manual")
    parser.add_argument("--steps", type=int, default=1000, help="number of updates")
    parser.add_argument("--heads", type=int, default=4, help=f"each adds {HEAD_SIZE} to the width")
    parser.add_argument("--blocks", type=int, default=4)
    parser.add_argument("--length", type=int, default=400, help="characters to write")
    args = parser.parse_args()
    try:
        text = args.file.read_text("utf-8-sig") if args.file else python_manual()
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"{args.file} cannot be read as UTF-8 text: {error}")
    if len(text) < (least := 3 * (CONTEXT + 1)):
        parser.error(f"{args.file} has {len(text)} characters, and needs at least {least}.")

    alphabet, tokens = np.unique(
        np.frombuffer(text.encode("utf-32-le"), "<u4"), return_inverse=True
    )
    train, test = np.split(tokens, [-max(len(tokens) // 20, CONTEXT + 1)])
    held_out = windows(test, np.arange(0, len(test) - CONTEXT, CONTEXT)[:512])
    shares = np.bincount(tokens) / len(tokens)
    print(f"Letter frequencies alone: {-shares @ np.log2(shares):.2f} bits per character")

    net = gpt(len(alphabet), args.steps, args.heads, args.blocks)
    rng, start = np.random.default_rng(0), time.perf_counter()
    for step in range(1, args.steps + 1):
        net.step(*windows(train, rng.integers(len(train) - CONTEXT, size=BATCH)))
        if step % 250 == 0 or step == args.steps:
            bits, seconds = net.loss(*held_out) / CONTEXT / np.log(2), time.perf_counter() - start
            print(f"Step {step}, {seconds:.0f} s: {bits:.2f} bits per held-out character")
    print("".join(map(chr, alphabet[generate(net, test[: CONTEXT // 2], args.length, rng)])))


if __name__ == "__main__":
    main()
