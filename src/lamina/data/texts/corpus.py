"""Texts with their labels, and the examples that a schema makes of them."""

import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lamina.data.arrays import Converter
from lamina.data.batch import Batch
from lamina.data.examples import Examples
from lamina.data.ragged import Ragged
from lamina.data.schema import Schema, are_numerals
from lamina.data.texts.items import Chat, Text, Words
from lamina.data.texts.schema import PAIR_INPUTS, BagSchema, StringSchema, TextSchema, Tokenized
from lamina.data.texts.tokenizers import parsed
from lamina.errors import DataError

WINDOW = 128
# A long text is tokenized in pieces of about this many characters, which end where tokens must.
_PIECE = 1 << 14
_BETWEEN_LINES = re.compile(r"(?<=\S\n)(?=\S)")


@dataclass(frozen=True, eq=False)
class Corpus:
    """Texts as they were read, which any tokenizer can encode.

    Attributes:
        labels: Each text's class index or quantities or, if `per_token`, a sequence of labels.
        weights: Each text's, in the loss.
        classes: As in `TextSchema`, like `targets` and `columns`.
        running: Whether the texts are whole files, which a language model takes in windows, and
            another model line by line.
        length: The most tokens in an example or a window, if the user asked for fewer.
        origin: The `Sheet` or `Listing` that they came from.
    """

    texts: Sequence[Text]
    labels: Any = None
    weights: np.ndarray | None = None
    classes: tuple[str, ...] | None = None
    targets: tuple[str, ...] | None = None
    columns: tuple[str, ...] | None = None
    per_token: bool = False
    running: bool = False
    length: int | None = None
    origin: Any = None

    def with_labels(self, y: Any, per_token: bool, schema: Schema | None = None) -> "Corpus":
        """With labels as users give them, encoded by the classes of `schema` if it has any."""
        converter = Converter(schema=schema, class_axes=1 + per_token)
        given = converter.examples(Batch(np.arange(len(self.texts)), y))
        classes = given.schema.classes if given.schema else None
        return replace(self, labels=given.stores.y, classes=classes, per_token=per_token)

    def strings(self) -> Iterator[str]:
        """All the text, in pieces, to train a tokenizer on."""
        for text in self.texts:
            if isinstance(text, Chat):
                yield from (f"{one['role']}: {one.get('content')}\n" for one in text)
            elif isinstance(text, str):
                yield from _pieces(text)
            else:
                yield " ".join(text)

    def documents(self) -> list[str]:
        """Each example as one string."""
        if any(isinstance(text, Chat) for text in self.texts):
            raise DataError("Conversations need a language model. Name one with --pretrained.")
        return [text if isinstance(text, str) else " ".join(map(str, text)) for text in self.texts]

    def examples(self, schema: StringSchema, labels: bool = True) -> "TextExamples":
        """The texts, encoded, with `labels` if wanted. The classes become the corpus's own."""
        if self.labels is not None:
            schema = schema.with_fields(classes=self.classes, targets=self.targets)
        if self.columns not in (None, schema.columns):
            schema = schema.with_fields(columns=self.columns)
        continues = schema.is_language_model and self.labels is None
        texts = self.texts
        if self.running and continues:
            assert isinstance(schema, TextSchema)
            window = min(self.length or WINDOW, schema.length)
            return TextExamples(_next_tokens(_windows(schema, texts, window)), schema, source=self)
        if self.running:
            texts = [line for text in texts for line in str(text).split("\n") if line.strip()]
        if not texts:
            raise DataError("The data holds no texts.")
        if isinstance(schema, BagSchema):
            bags = schema.terms.encode(replace(self, texts=texts).documents())
            stores = Batch(Ragged(bags, "x"), self.labels if labels else None, weight=self.weights)
            return TextExamples(stores, schema, source=self)
        assert isinstance(schema, TextSchema)
        shifted, length = continues and labels, min(self.length or schema.length, schema.length)
        tokenized = list(schema.tokenized(schema.sequences(texts), length + shifted))
        if cut := sum(one.is_cut for one in tokenized):
            warnings.warn(
                f"{cut:,} of {len(tokenized):,} texts {'is' if cut == 1 else 'are'} cut to the "
                f"length of {length:,} tokens.",
                stacklevel=2,
            )
        if shifted:
            ended = [_ended(schema, *pair, length) for pair in zip(texts, tokenized, strict=True)]
            return TextExamples(_next_tokens(ended), schema, source=self)
        ids = [one.ids for one in tokenized]
        x: Any = Ragged(ids, "x")
        if schema.separate:
            x = {name: Ragged(ids[at::2], "x") for at, name in enumerate(PAIR_INPUTS)}
        elif schema.segments:
            x = {"tokens": x, "segments": Ragged([one.segments for one in tokenized], "x")}
        stores = Batch(x, self.labels if labels else None, weight=self.weights)
        if self.per_token and stores.y is not None:
            stores = replace(stores, **_on_tokens(texts, tokenized, stores.y))
        return TextExamples(stores, schema, source=self)


class TextExamples(Examples):
    """Examples that keep their texts, so that a model with another tokenizer can take them."""

    def encoded_by(self, schema: Schema, labels: bool = True) -> Examples:
        if not isinstance(schema, StringSchema) or not isinstance(self.schema, StringSchema):
            return super().encoded_by(schema, labels)
        examples: Examples = self
        unlabelled = dict.fromkeys(("classes", "targets", "columns"))
        if schema.with_fields(**unlabelled) != self.schema.with_fields(**unlabelled):
            examples = self.source.examples(schema)
            if self.rows is not None:
                if len(examples) != len(replace(self, rows=None)):
                    raise DataError(
                        "These windows were cut for another tokenizer. Read the text with "
                        "lm.data.text(..., schema=net.schema) before splitting it."
                    )
                examples = examples.subset(self.rows)
        schema = schema.with_fields(columns=schema.columns or self.schema.columns)
        if not labels:
            return replace(examples, stores=replace(examples.stores, y=None), schema=schema)
        own = examples.schema.classes if examples.schema else None
        if own and schema.classes and are_numerals(own) and set(own).isdisjoint(schema.classes):
            examples = examples.with_numbers_for_classes()  # They are the classes' positions.
        return examples._relabelled(schema)


def padded_to(examples: Examples, length: int) -> Examples:
    """For a network whose input has a fixed length."""
    x, y, _, label_mask, weight = vars(examples.stores).values()
    tokens = x["tokens"] if isinstance(x, dict) else x
    if not isinstance(tokens, Ragged):
        return examples
    if tokens.longest > length:
        raise DataError(
            f"The network takes {length} tokens, but a text has {tokens.longest}. Declare its "
            f"input as lm.Tokens(), or read the texts with length={length}."
        )
    rows = np.arange(len(tokens))

    def padded(store: Any) -> Any:
        if isinstance(store, dict):
            return {name: padded(one) for name, one in store.items()}
        return store.padded(rows, length) if isinstance(store, Ragged) else store

    mask = tokens.mask(rows, length)
    return replace(examples, stores=Batch(padded(x), padded(y), mask, padded(label_mask), weight))


def _pieces(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        found = _BETWEEN_LINES.search(text, start + _PIECE)
        yield text[start : (start := found.start() if found else len(text))]


def _windows(schema: TextSchema, texts: Sequence[Text], size: int) -> list[Tokenized]:
    """Each has one token more than `size`, with which the next one starts."""
    tokenizer, parts = parsed(schema.tokenizer), []
    for text in texts:
        pieces = list(_pieces(str(text)))
        for start in range(0, len(pieces), 16):
            encoded = tokenizer.encode_batch_fast(pieces[start : start + 16], False, False)
            parts += [np.array(one.ids, np.int32) for one in encoded]
        parts.append(np.array(schema.end_tokens[:1], np.int32))
    ids = np.concatenate(parts)
    if len(ids) < 2:
        raise DataError("The text has fewer than two tokens, so there is none to predict.")
    return [Tokenized(ids[start : start + size + 1]) for start in range(0, len(ids) - 1, size)]


def _ended(schema: TextSchema, text: Text, tokens: Tokenized, length: int) -> Tokenized:
    """With an end token, from which a language model learns to stop."""
    ids = tokens.ids
    has_end = len(ids) > 1 and ids[-1] in schema.end_tokens
    if schema.end_tokens and len(ids) <= length and not (has_end or isinstance(text, Chat)):
        ids = np.append(ids, np.int32(schema.end_tokens[0]))
    if len(ids) < 2:
        raise DataError(f"The text {text!r:.60} has one token, so there is none to predict.")
    return tokens._replace(ids=ids)


def _next_tokens(sequences: Sequence[Tokenized]) -> Batch:
    """Each token's label is the next. In a conversation, only the assistant's count."""
    x = Ragged([one.ids[:-1] for one in sequences], "x")
    y = Ragged([one.ids[1:] for one in sequences], "y")
    if all(one.marks is None for one in sequences):
        return Batch(x, y)
    counted = [
        np.isin(np.arange(1, len(one.ids)), one.marks if one.marks is not None else [])
        | (one.marks is None)
        for one in sequences
    ]
    return Batch(x, y, label_mask=Ragged(counted, "label_mask", np.float32))


def _on_tokens(texts: Sequence[Text], tokenized: Sequence[Tokenized], y: Any) -> dict[str, Ragged]:
    """A label for each token. A word's goes to its first token, and its other tokens have none."""
    series = y.series if isinstance(y, Ragged) else y[np.arange(len(y))]
    labels, counted = [], []
    for row, (text, tokens, given) in enumerate(zip(texts, tokenized, series, strict=True)):
        if isinstance(text, Words):
            places, unit = tokens.marks if tokens.marks is not None else [-1] * len(text), "words"
        else:
            places, unit = np.arange(len(tokens.ids)), "tokens"
        if np.ndim(given) == 0 or len(given) != len(places):
            raise DataError(
                f"Text {row} has {len(places)} {unit}, but {np.size(given)} labels. Give each text "
                "as a list of words, with a list of labels as long."
            )
        places = np.asarray(places)
        # Tokens without a label get a valid one, which the mask then hides.
        labels.append(np.repeat(given[:1], len(tokens.ids), axis=0))
        labels[-1][places[places >= 0]] = given[places >= 0]
        counted.append(np.isin(np.arange(len(tokens.ids)), places))
    return {"y": Ragged(labels, "y"), "label_mask": Ragged(counted, "label_mask", np.float32)}
