"""Pairs of texts that belong together, for a contrastive loss."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lamina.data.batch import Batch
from lamina.data.dataset import Dataset
from lamina.data.examples import Examples
from lamina.data.schema import Schema
from lamina.data.texts.corpus import Corpus
from lamina.data.texts.items import as_texts, holds_texts
from lamina.data.texts.schema import StringSchema
from lamina.errors import ConfigError, DataError


def pairs(first: Any, second: Any = None) -> "Pairs":
    """Texts that should get similar embeddings, such as questions and their answers.

    They train a text model that ends with `lm.LossLayer("contrastive")`. A batch of n pairs has 2n
    rows, and larger ones give more negatives.

    Args:
        first: Texts, or pairs of them.
        second: The partner of each text in `first`.

    Example:
        >>> data = lm.data.pairs(["lost card", "new pin"], ["card is gone", "change my code"])
        >>> schema = lm.data.text(data.texts, [0, 1, 0, 1]).schema.with_fields(classes=None)
        >>> layers = [lm.Embedding(schema.vocabulary, 8), lm.GlobalAvgPool()]
        >>> net = lm.Sequential([*layers, lm.LossLayer("contrastive")], lm.Tokens())
        >>> net.schema = schema
        >>> history = net.fit(data)
        >>> net.predict(["lost card"]).shape
        (1, 8)
    """
    if not holds_texts(first) or not (second is None or holds_texts(second)):
        raise DataError("Give a list of pairs of texts, or two lists of texts.")
    given: Sequence[Any] = as_texts(first)
    if second is not None:
        if len(given) != len(partners := as_texts(second)):
            raise DataError(f"There are {len(given):,} texts, but {len(partners):,} partners.")
        given = list(zip(given, partners, strict=True))
    ids: dict[str, int] = {}
    for row, pair in enumerate(given):
        if not isinstance(pair, tuple) or not all(isinstance(one, str) for one in pair):
            raise DataError(f"Pair {row} is {pair!r:.60}. Expected two strings.")
    rows = np.array([[ids.setdefault(text, len(ids)) for text in pair] for pair in given])
    return Pairs(list(ids), Examples(Batch(rows)))


@dataclass(frozen=True, eq=False, repr=False)
class Pairs(Dataset):
    """What `pairs` returns.

    Attributes:
        texts: Each distinct text, once.
    """

    texts: Sequence[str]
    members: Examples  # Each pair's two positions in `texts`.
    encoded: Examples | None = None  # `texts`, as a model takes them.

    def __len__(self) -> int:
        return len(self.members)

    def __repr__(self) -> str:
        return f"<Pairs: {len(self)}>"

    def batch_count(self, batch_size: int) -> int:
        return self.members.batch_count(batch_size)

    def subset(self, rows: Any) -> "Pairs":
        """The pairs that `rows` selects: indices, booleans or a slice."""
        return replace(self, members=self.members.subset(rows))

    def split(self, share: float = 0.2, seed: int = 0) -> tuple["Pairs", "Pairs"]:
        """Split at random into the pairs to train on and a held-out `share`."""
        kept, held_out = self.members.split(share, seed)
        return replace(self, members=kept), replace(self, members=held_out)

    def encoded_by(self, schema: Schema, labels: bool = True) -> "Pairs":
        if not isinstance(schema, StringSchema) or (self.encoded and self.encoded.schema == schema):
            return self
        return replace(self, encoded=Corpus(self.texts).examples(schema, labels=False))

    def batches(
        self,
        batch_size: int = 32,
        shuffle: bool = False,
        seed: int = 0,
        epoch: int = 0,
        skip: int = 0,
    ) -> Iterator[Batch]:
        if self.encoded is None:
            raise ConfigError("Pairs of texts are for a model whose schema reads text.")
        for batch in self.members.batches(batch_size, shuffle, seed, epoch, skip):
            # Partners are neighbours, so that they stay together where a batch is cut up.
            rows = batch.x.reshape(-1)
            ids = np.unique(rows, return_inverse=True)[1].reshape(-1, 2)
            labels = np.stack([ids.reshape(-1), ids[:, ::-1].reshape(-1)], axis=1)
            yield replace(replace(self.encoded, rows=rows).arrays(), y=labels.astype(np.float32))
