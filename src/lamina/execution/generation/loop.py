"""From prompts to their continuations, a token at a time."""

from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from lamina.data.texts.items import as_texts, holds_texts, is_message
from lamina.data.texts.schema import TextSchema
from lamina.errors import ConfigError, DataError
from lamina.execution.generation.decoding import Decoding
from lamina.execution.generation.results import Continuation, Generation
from lamina.execution.generation.sampling import Sampling
from lamina.execution.generation.scorers import scorer_for
from lamina.layers.attention_heads import AttentionOptions
from lamina.layers.base import Layer, within
from lamina.layers.embedding import Embedding, PositionEmbedding
from lamina.layers.recurrent import Recurrent
from lamina.network.blueprint import Blueprint
from lamina.network.network import Network

# Prompts that are continued together. More would gain little speed, and each has its own cache.
_ROWS = 16


def generate(network: Network, prompt: Any, options: Sampling) -> Any:
    """What `Graph.generate` returns."""
    schema = network.schema if isinstance(network.schema, TextSchema) else None
    _check_language_model(network.blueprint, schema)
    as_text = holds_texts(prompt)
    prompts, is_single = _text_prompts(schema, prompt) if as_text else _token_prompts(prompt)
    if options.stops and not as_text:
        raise ConfigError("stop is for prompts that are text.")
    if options.stream and not is_single:
        raise ConfigError("stream=True takes one prompt, not a list of them.")
    context, ends = _context(network.blueprint, schema), schema.end_tokens if schema else ()
    for at, tokens in enumerate(prompts):
        if context and ends and len(tokens) >= context:
            raise DataError(
                f"{'The prompt' if is_single else f'Prompt {at}'} has {len(tokens):,} tokens, "
                f"which leaves no room in the model's context of {context:,}. Shorten it."
            )
    rows = [Continuation(one, schema if as_text else None, options.stops) for one in prompts]
    decoding = Decoding.of(schema.decoding if schema else {})
    steps = _steps(network, rows, options, decoding, context, ends)
    if options.stream:
        return Generation(rows[0], steps, as_text)
    for _ in steps:
        pass
    return rows[0].result() if is_single else [row.result() for row in rows]


def _steps(
    network: Network,
    rows: Sequence[Continuation],
    options: Sampling,
    decoding: Decoding,
    context: int | None,
    ends: Sequence[int],
) -> Iterator[None]:
    """Add a token to each unfinished row of a batch, and yield, until all are finished.

    A model with no end token writes endless text. When its context is full it goes on from the
    later half.
    """
    for first in range(0, len(rows), _ROWS):
        batch = rows[first : first + _ROWS]
        scorer = scorer_for(network, len(batch), context, decoding.needs_logits)
        held = [0] * len(batch)
        generators = [options.generator(first + at) for at in range(len(batch))]
        new = [row.history[-context:] if context else row.history[:] for row in batch]
        for row in batch if not options.tokens else ():
            row.finish_reason = "length"
        while any(row.finish_reason is None for row in batch):
            scores = scorer.scores(new)
            for at, row in enumerate(batch):
                if row.finish_reason is not None:
                    continue
                token = options.choose(decoding.applied(scores[at], row, ends), generators[at])
                row.add(token, token in ends)
                held[at], new[at] = held[at] + len(new[at]), [token]
                is_full = bool(ends) and len(row.history) == context
                if is_full or len(row.history) - row.prompt_tokens == options.tokens:
                    row.finish_reason = row.finish_reason or "length"
                if row.finish_reason is not None:
                    new[at] = []
                elif held[at] == context:
                    scorer.reset(at)
                    held[at], new[at] = 0, row.history[-context // 2 :]
            yield


def _text_prompts(schema: TextSchema | None, prompt: Any) -> tuple[list[list[int]], bool]:
    if schema is None:
        raise DataError(
            "This model has no tokenizer, so its prompt is a list of tokens. For text, train it on "
            "the examples of lm.data.text."
        )
    is_single = isinstance(prompt, str) or is_message(next(iter(prompt)))
    texts = as_texts(prompt)
    if any(isinstance(one, tuple) for one in texts):
        raise DataError("A prompt is a string or a list of messages, not a pair of strings.")
    return [schema.prompt(one).tolist() for one in texts], is_single


def _token_prompts(prompt: Any) -> tuple[list[list[int]], bool]:
    def listed(value: Any) -> list[Any]:
        value = value.tolist() if isinstance(value, np.ndarray) else value
        return list(value) if isinstance(value, list | tuple | range) else []

    given = listed(prompt)
    is_single = not given or isinstance(given[0], Integral)
    prompts = [given] if is_single else list(map(listed, given))
    if not all(one and all(isinstance(token, Integral) for token in one) for one in prompts):
        raise DataError(
            "Expected a prompt (a string, a list of messages or a list of tokens) or a list of "
            f"prompts, got {prompt!r:.60}."
        )
    return [list(map(int, one)) for one in prompts], is_single


def _layers(blueprint: Blueprint) -> list[Layer]:
    return [layer for node in blueprint.nodes for layer in within(node.layer)]


def _check_language_model(blueprint: Blueprint, schema: TextSchema | None) -> None:
    if schema is not None and not schema.is_language_model:
        raise ConfigError(
            "generate needs a language model, and this model was not made to predict the next "
            "token. Use predict."
        )
    first, *others = (given.shape for given in blueprint.inputs.values())
    width = blueprint.shapes[blueprint.outputs[0]][-1]
    sizes = [one.vocabulary for one in _layers(blueprint) if isinstance(one, Embedding)]
    takes_tokens = first.series and len(first) == 1 and not others
    scores_tokens = not sizes or width in sizes or (schema and width == schema.vocabulary)
    if not takes_tokens or len(blueprint.outputs) > 1 or not scores_tokens:
        raise ConfigError(
            "generate needs a language model: one lm.Tokens input, and one output with a score for "
            "each token of the vocabulary."
        )


def _context(blueprint: Blueprint, schema: TextSchema | None) -> int | None:
    """The most tokens that the network can see at once. A recurrent one has no limit."""
    layers, (given,) = _layers(blueprint), blueprint.inputs.values()
    limits = [one.length or given.shape[0] for one in layers if isinstance(one, PositionEmbedding)]
    attends = any(isinstance(one, AttentionOptions) for one in layers)
    if attends or not any(isinstance(one, Recurrent) for one in layers) or not _per_step(blueprint):
        limits += [given.shape[0], schema and schema.length]
    return min(filter(None, limits), default=None)


def _per_step(blueprint: Blueprint) -> bool:
    return blueprint.shapes[blueprint.outputs[0]].series
