"""The character GPT of examples/transformer.py, trained to one validation loss by each engine.

All start from the example's weights, and see the same batches.
"""

import math
import time
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.checks import MismatchError
from benchmarks.results import Row
from benchmarks.session import Session

STEPS, CHECKED_EVERY, HELD_OUT_WINDOWS = 500, 50, 64


def character_gpt(session: Session) -> Iterator[Row]:
    if session.only:
        return
    text = session.text.read_text("utf-8") if session.text else None
    weights = session.worker("lamina").call(_first_weights, text)
    curves = {
        name: session.worker(name).call(_lamina if name == "lamina" else _torch, text, weights)
        for name in session.among("lamina", "torch", "torch-compile")
    }
    firsts = [curve[0][1] for curve in curves.values()]
    if not math.isclose(min(firsts), max(firsts), rel_tol=1e-4):
        raise MismatchError(f"the same weights gave different losses: {firsts}")
    goal = max(curve[-1][1] for curve in curves.values())
    times = {name: next(t for t, loss in curve if loss <= goal) for name, curve in curves.items()}
    own, *peers = times.values()
    source = session.text.name if session.text else "Python's manual"
    name = f"{source}, to {goal / math.log(2):.2f} bits a character"
    yield Row(name, min(peers) / own if peers else None, times, loses=min(times.values()) < own)


def _example(text: str | None):
    """The example's module, the text's tokens, and its network."""
    from examples import transformer

    alphabet, tokens = np.unique(list(text or transformer.python_manual()), return_inverse=True)
    return transformer, tokens, transformer.gpt(len(alphabet), STEPS)


def _first_weights(engine, text: str | None) -> list[dict[str, np.ndarray]]:
    return [dict(layer.param_table) for layer in _example(text)[2]]


def _curve(example, tokens, step: Callable, loss: Callable) -> list[tuple[float, float]]:
    """Seconds of training, and the held-out loss per character by then.

    The first step is not timed, since it compiles.
    """
    train, test = np.split(tokens, [-len(tokens) // 20])
    starts = np.linspace(0, len(test) - example.CONTEXT - 1, HELD_OUT_WINDOWS).astype(int)
    held_out, rng, seconds = example.windows(test, starts), np.random.default_rng(0), 0.0
    curve = [(0.0, loss(*held_out) / example.CONTEXT)]
    for number in range(1, STEPS + 1):
        batch = example.windows(
            train, rng.integers(len(train) - example.CONTEXT, size=example.BATCH)
        )
        start = time.perf_counter()
        step(*batch)
        seconds += (time.perf_counter() - start) * (number > 1)
        if number % CHECKED_EVERY == 0:
            curve.append((seconds, loss(*held_out) / example.CONTEXT))
    return curve


def _lamina(engine, text: str | None, weights) -> list[tuple[float, float]]:
    example, tokens, net = _example(text)
    return _curve(example, tokens, net.step, net.loss)


def _torch(engine, text: str | None, weights) -> list[tuple[float, float]]:
    import torch

    from benchmarks.engines.torch_modules import rotary_gpt

    example, tokens, _ = _example(text)
    model, updater = rotary_gpt(weights, example.HEAD_SIZE, example.CONTEXT), example.adam(STEPS)
    betas = updater.beta1, updater.beta2
    optimizer = torch.optim.Adam(model.parameters(), betas=betas, fused=True)
    rates = map(updater.learning_rate.at, range(STEPS))

    def mean_loss(x, y):
        logits = model(x).flatten(0, 1)
        return torch.nn.functional.cross_entropy(logits, y.flatten(), reduction="sum") / len(x)

    compiled = engine.compile(mean_loss)

    def step(x, y):
        optimizer.param_groups[0]["lr"] = next(rates)
        compiled(torch.from_numpy(x), torch.from_numpy(y)).backward()
        optimizer.step()
        optimizer.zero_grad()

    @torch.no_grad()
    def loss(x, y):
        return mean_loss(torch.from_numpy(x), torch.from_numpy(y)).item()

    return _curve(example, tokens, step, loss)
