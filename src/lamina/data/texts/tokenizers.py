"""Keeping, parsing and training the tokenizers of the `tokenizers` library."""

import os
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from lamina.errors import ConfigError, FormatError
from lamina.extras import require

# The largest in common use have 35 MB. Parsing takes some 30 times the size in memory.
MAX_BYTES = 64 << 20
BOUNDARY = "<|endoftext|>"

_parsed: dict[int, Any] = {}


def stored(tokenizer: Any) -> np.ndarray:
    """The bytes of `tokenizer.json`. As an array, they stay out of a model file's own JSON."""
    if isinstance(tokenizer, os.PathLike):
        tokenizer = Path(tokenizer).read_bytes()
    elif hasattr(tokenizer, "to_str"):
        tokenizer = tokenizer.to_str()
    if isinstance(tokenizer, str) and tokenizer.lstrip().startswith("{"):
        tokenizer = tokenizer.encode()
    if isinstance(tokenizer, bytes):
        tokenizer = np.frombuffer(tokenizer, np.uint8)
    if not isinstance(tokenizer, np.ndarray) or tokenizer.dtype != np.uint8:
        raise ConfigError(
            "Expected a tokenizers.Tokenizer, its JSON, or the pathlib.Path of tokenizer.json, "
            f"got {tokenizer!r:.60}."
        )
    if tokenizer.size > MAX_BYTES:
        raise ConfigError(f"It has {tokenizer.size:,} bytes, and the limit is {MAX_BYTES:,}.")
    return tokenizer


def parsed(content: np.ndarray) -> Any:
    """The library's object, which neither pads nor cuts. Schemas that share bytes share it."""
    if (tokenizer := _parsed.get(id(content))) is None:
        library = require("tokenizers", "text")
        try:
            tokenizer = library.Tokenizer.from_buffer(content.tobytes())
        except Exception as error:  # The library has no class of its own for errors.
            raise FormatError(f"The model's tokenizer cannot be read: {error}") from None
        tokenizer.no_padding()
        tokenizer.no_truncation()
        _parsed[id(content)] = tokenizer
        weakref.finalize(content, _parsed.pop, id(content), None)
    return tokenizer


def trained(texts: Iterable[str], vocabulary: int, lossless: bool, marked: bool) -> np.ndarray:
    """A byte-level BPE tokenizer, which has a token for any text. Equal texts give equal bytes.

    Args:
        vocabulary: The most tokens.
        lossless: Whether decoding gives the text back. Otherwise letter case is dropped.
        marked: Whether each text starts with `BOUNDARY`, which is then token 0.
    """
    library = require("tokenizers", "text")
    bytewise, special = library.pre_tokenizers.ByteLevel, [BOUNDARY] if marked else []
    if vocabulary < (least := 256 + len(special)):
        raise ConfigError(f"vocabulary must be at least {least}, to give each byte a token.")
    tokenizer = library.Tokenizer(library.models.BPE())
    if not lossless:
        steps = [library.normalizers.NFKC(), library.normalizers.Lowercase()]
        tokenizer.normalizer = library.normalizers.Sequence(steps)
    tokenizer.pre_tokenizer = bytewise(add_prefix_space=not lossless)
    tokenizer.decoder = library.decoders.ByteLevel()
    trainer = library.trainers.BpeTrainer(
        vocab_size=vocabulary,
        min_frequency=2,
        initial_alphabet=bytewise.alphabet(),
        special_tokens=special,
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    if marked:
        tokenizer.post_processor = library.processors.TemplateProcessing(
            f"{BOUNDARY} $A", f"{BOUNDARY} $A {BOUNDARY}:1 $B:1", [(BOUNDARY, 0)]
        )
    return stored(tokenizer)
