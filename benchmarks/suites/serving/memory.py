"""A server's memory over 100,000 requests of mixed sizes, with every answer checked.

Run it as `python -m benchmarks.suites.serving.memory`. The model is a small transformer, and each
request has 1 to 40 texts of 1 to 200 words.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil

import lamina as lm
from benchmarks.checks import MismatchError
from benchmarks.suites.serving.load import answers, server

REQUESTS, READINGS, TEXTS = 100_000, 10, 2000


def main() -> None:
    random = np.random.default_rng(0)
    words = [f"{a}{b}{c}" for a in "bdklmt" for b in "aeiou" for c in "nrs"]
    lengths = np.minimum(random.zipf(1.6, TEXTS), 200)
    texts = [" ".join(random.choice(words, length)) for length in lengths]
    schema = lm.data.text(texts, lengths % 2).schema.with_fields(classes=None, length=256)
    layers = [lm.Embedding(schema.vocabulary, 16), lm.TransformerBlock(2), lm.GlobalAvgPool()]
    net = lm.Sequential(layers, lm.Tokens(), seed=0)
    net.schema = schema
    expected = net.predict(texts)
    with tempfile.TemporaryDirectory() as folder:
        net.save(path := Path(folder, "model.lamina"))
        command = [sys.executable, "-m", "lamina", "serve", str(path), "--port", "0"]
        with server(command, 1) as (process, port):
            for reading in range(1, READINGS + 1):
                sizes = np.minimum(random.zipf(2.5, REQUESTS // READINGS), 40)
                rows = [random.integers(TEXTS, size=size) for size in sizes]
                bodies = [json.dumps({"inputs": [texts[at] for at in r]}).encode() for r in rows]
                found = np.concatenate([json.loads(b)["outputs"] for b in answers(port, bodies)])
                if not np.allclose(found, expected[np.concatenate(rows)], atol=1e-4):
                    raise MismatchError("An answer differs from that of predict.")
                resident = psutil.Process(process).memory_info().rss
                print(f"{reading * len(bodies):>7,} requests: {resident / 1e6:.1f} MB", flush=True)


if __name__ == "__main__":
    main()
