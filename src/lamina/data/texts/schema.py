"""What a model remembers about its text."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Annotated, Any, NamedTuple

import numpy as np

from lamina.data.ngrams import Terms
from lamina.data.schema import Schema
from lamina.data.tables.sheet import Sheet
from lamina.data.texts import chat
from lamina.data.texts.items import Chat, Text, Words, as_texts, holds_texts
from lamina.data.texts.tokenizers import parsed, stored
from lamina.errors import DataError
from lamina.validation import Coerce, Count, Natural

# The library keeps about a hundred bytes for each token of the texts that it encodes together.
_ENCODED_AT_ONCE = 512
# The inputs of a network that takes the two texts of a pair separately.
PAIR_INPUTS = ("tokens", "second_tokens")


class Tokenized(NamedTuple):
    """One example's tokens.

    Attributes:
        segments: Each token's segment, if the model takes them.
        marks: For words, the position of each one's first token, or -1. For a conversation, the
            positions of the assistant's tokens, if they are known.
        is_cut: Whether tokens were left out.
    """

    ids: np.ndarray
    segments: np.ndarray | None = None
    marks: np.ndarray | None = None
    is_cut: bool = False


class StringSchema(Schema, abstract=True):
    """The schema of a model that takes strings.

    Attributes:
        columns: The column of a table that holds the texts, or the two that hold pairs.
    """

    _: KW_ONLY
    columns: tuple[str, ...] | None = None

    @property
    def is_language_model(self) -> bool:
        """Whether it predicts the next token, and has not been given other labels since."""
        return False

    def accepts(self, x: Any) -> bool:
        is_empty = isinstance(x, list) and not x
        return (
            is_empty
            or holds_texts(x)
            or is_records(x)
            or isinstance(x, Sheet)
            or super().accepts(x)
        )


class BagSchema(StringSchema, named="bag"):
    """How strings become bags of n-grams: a series of `[index, weight]`, for `lm.EmbeddingBag`.

    Attributes:
        terms: The n-grams that the model knows. `terms.encode(texts)` gives the series.
    """

    terms: Terms


class TextSchema(StringSchema, named="text"):
    """How strings become tokens, and back. A model that has one takes texts in place of arrays.

    The network has one `lm.Tokens` input or, with `segments`, the two inputs "tokens" and
    "segments". With `separate`, they are "tokens" and "second_tokens".

    Attributes:
        tokenizer: A `tokenizers.Tokenizer`, its JSON, or the `pathlib.Path` of `tokenizer.json`.
        length: The most tokens in an example, special ones included. Longer texts lose their ends.
        segments: Whether the network is also told which text of a pair each token belongs to.
        pairs: Whether it scores pairs, so that a table's two columns of prose need not be named.
        separate: Whether it takes only pairs, each text as a sequence of up to `length` tokens.
        next_token: Whether it is a language model, whose labels are the tokens that follow.
        chat_template: The Jinja template that writes a list of messages as one text.
        special_tokens: The template's variables, such as `{"eos_token": "</s>"}`.
        end_tokens: The tokens at which `generate` stops. In training, the first ends each text.
        decoding: The settings of `generation_config.json` that change even greedy text, such as
            `{"repetition_penalty": 1.2}`.
        prefix: Text to put before each example.
        strip: Whether to remove the white space around each text.
        lowercase: Whether to put each text in lower case.

    Example:
        >>> schema = lm.data.text(["good film", "bad film", "good plot"], [1, 0, 1]).schema
        >>> [tokens] = schema.encode(["Good film"])
        >>> len(tokens), schema.decode(tokens)
        (3, ' good film')
    """

    tokenizer: Annotated[Any, Coerce(stored)]
    length: Count
    _: KW_ONLY
    segments: bool = False
    pairs: bool = False
    separate: bool = False
    next_token: bool = False
    chat_template: str | None = None
    special_tokens: dict[str, str] = {}  # noqa: RUF012
    end_tokens: tuple[Natural, ...] = ()
    decoding: dict[str, Any] = {}  # noqa: RUF012
    prefix: str = ""
    strip: bool = False
    lowercase: bool = False

    @property
    def json(self) -> str:
        """The text of `tokenizer.json`."""
        return str(self.tokenizer.tobytes().decode())

    @property
    def vocabulary(self) -> int:
        """The number of different tokens, for `lm.Embedding`."""
        return int(parsed(self.tokenizer).get_vocab_size())

    @property
    def is_language_model(self) -> bool:
        """Whether it predicts the next token, and has not been given other labels since."""
        return self.next_token and not self.knows_labels

    def __repr__(self) -> str:
        shown = self.given().keys() - {"tokenizer", "chat_template", "special_tokens"}
        fields = (f"{name}={value!r}" for name, value in self.given().items() if name in shown)
        return f"TextSchema({', '.join(fields)})"

    def encode(self, texts: Any) -> list[np.ndarray]:
        """The tokens that the network gets for each text, pair or conversation.

        A pair that it takes as `separate` texts gives two arrays in a row.
        """
        return [one.ids for one in self.tokenized(self.sequences(as_texts(texts)), self.length)]

    def sequences(self, examples: Sequence[Text]) -> Sequence[Text]:
        """What is tokenized as one sequence: each example or, if `separate`, each of its texts."""
        if not self.separate:
            return examples
        for example in examples:
            if not isinstance(example, tuple):
                raise DataError(
                    f"This model compares two texts, but got {example!r:.60}. Give a list of "
                    'pairs, such as [("a text", "another")].'
                )
        return [str(text) for pair in examples for text in pair]

    def decode(self, tokens: Any) -> str:
        """The text of one sequence of tokens, without the special ones."""
        return str(parsed(self.tokenizer).decode(np.asarray(tokens, np.int64).tolist()))

    def tokens(self, text: Any) -> list[str]:
        """The name of each token of one example, in the order of a model's outputs per token."""
        return self.names_of(self.encode([text])[0])

    def names_of(self, tokens: np.ndarray) -> list[str]:
        """The tokens as the vocabulary spells them."""
        return list(map(parsed(self.tokenizer).id_to_token, tokens.astype(int).tolist()))

    def word_starts(self, words: Sequence[str]) -> np.ndarray:
        """The position of each word's first token, whose output is the word's; -1 if it is cut."""
        marks = next(self.tokenized([Words(words)], self.length)).marks
        assert marks is not None
        return marks

    def render(self, messages: chat.Messages, prompt: bool = True) -> str:
        """Messages as the chat template writes them. A `prompt` opens the assistant's turn."""
        if self.chat_template is None:
            raise DataError("This model has no chat template, so it takes text but no messages.")
        return chat.render(self.chat_template, self.special_tokens, messages, prompt)

    def prompt(self, text: Text) -> np.ndarray:
        """All the tokens of a text to continue, or of a conversation to answer."""
        if not isinstance(text, Chat):
            return next(self.tokenized([text], None)).ids
        written = self.render(text)
        return self._tokens_of(written, written, self._encodings([written], Chat)[0], None).ids

    def tokenized(self, texts: Sequence[Text], length: int | None) -> Iterator[Tokenized]:
        """Each example with its special tokens, cut to `length` if there is one."""
        for start in range(0, len(texts), _ENCODED_AT_ONCE):
            for kind, alike in itertools.groupby(texts[start : start + _ENCODED_AT_ONCE], type):
                given = list(alike)
                written = list(map(self._written, given))
                encodings = self._encodings(written, kind)
                yield from map(self._tokens_of, given, written, encodings, itertools.repeat(length))

    def _encodings(self, written: Sequence[Any], kind: type) -> Any:
        tokenizer, needs_offsets = parsed(self.tokenizer), kind in (Words, Chat)
        encode = tokenizer.encode_batch if needs_offsets else tokenizer.encode_batch_fast
        try:
            # A chat template writes the special tokens itself.
            return encode(written, add_special_tokens=kind is not Chat)
        except Exception as error:  # The library has no class of its own for errors.
            raise _refusal(written, error) from None

    def _written(self, text: Text) -> Any:
        """The string or pair that the tokenizer gets."""
        if isinstance(text, Chat):
            return self.render(text, prompt=False)
        if isinstance(text, tuple):
            return self._tidied(self.prefix + text[0]), self._tidied(text[1])
        if isinstance(text, Words):
            return self.prefix + " ".join(map(self._tidied, text))
        return self._tidied(self.prefix + text)

    def _tidied(self, text: str) -> str:
        text = text.strip() if self.strip else text
        return text.lower() if self.lowercase else text

    def _tokens_of(self, text: Text, written: Any, encoding: Any, length: int | None) -> Tokenized:
        if not len(encoding):
            # As transformers starts a language model that has no prompt.
            start = parsed(self.tokenizer).token_to_id(self.special_tokens.get("bos_token", ""))
            if start is None and not self.end_tokens:
                raise DataError(f"The text {written!r:.60} has no tokens, and the model needs one.")
            ids = np.array([self.end_tokens[0] if start is None else start], np.int32)
            return Tokenized(ids, np.zeros(1, np.int32) if self.segments else None)
        is_cut = length is not None and len(encoding) > length
        kept = _kept(encoding, length) if length and is_cut else slice(None)
        ids = np.array(encoding.ids, np.int32)[kept]
        segments = np.array(encoding.type_ids, np.int32)[kept] if self.segments else None
        marks = None
        if isinstance(text, Words):
            sizes = np.array([len(self._tidied(word)) for word in text])
            ends = len(self.prefix) + np.cumsum(sizes + 1) - 1
            marks = _first_tokens(np.array(encoding.offsets)[kept], ends - sizes, ends)
        elif isinstance(text, Chat) and (spans := chat.answers(self.render, text, written)):
            ends = np.array(encoding.offsets)[kept][:, 1]
            marks = np.flatnonzero(sum((a < ends) & (ends <= b) for a, b in spans))
        return Tokenized(ids, segments, marks, is_cut)


def is_records(x: Any) -> bool:
    """Whether `x` is a dict that holds text, or a list of such dicts, other than messages."""
    first = x[0] if isinstance(x, list | tuple) and x else x
    return (
        isinstance(first, Mapping) and "role" not in first and any(map(holds_texts, first.values()))
    )


def _kept(encoding: Any, length: int) -> np.ndarray:
    """The positions of the special tokens, and of each text's start. A pair's longer text gives."""
    owners = np.array([-1 if one is None else one for one in encoding.sequence_ids])
    first, second = np.flatnonzero(owners == 0), np.flatnonzero(owners == 1)
    room = max(0, length - int(np.count_nonzero(owners < 0)))
    shorter, longer = (first, second) if len(first) <= len(second) else (second, first)
    share = min(len(shorter), room // 2)
    return np.delete(np.arange(len(owners)), np.r_[shorter[share:], longer[room - share :]])


def _first_tokens(offsets: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """For each span of characters, the first token that overlaps it, or -1."""
    real = np.flatnonzero(offsets[:, 1] > offsets[:, 0])
    if not len(real):
        return np.full(len(starts), -1)
    found = real.take(np.searchsorted(offsets[real, 1], starts, "right"), mode="clip")
    return np.where((offsets[found, 0] < ends) & (offsets[found, 1] > starts), found, -1)


def _refusal(texts: Sequence[Any], error: Exception) -> DataError:
    for text in texts:
        try:
            "".join(text).encode()
        except UnicodeEncodeError:
            return DataError(
                f"The text {text!r:.60} is not valid Unicode: it has half of a surrogate pair."
            )
    return DataError(f"The tokenizer failed on these texts: {error}")
