"""Free text as a bag of word and character n-grams, weighted by tf-idf, in any language."""

import functools
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import numpy as np

from lamina._native import weigh_terms
from lamina.errors import ConfigError
from lamina.parts import Part
from lamina.validation import Coerce

# Texts this long on average have words enough, and their characters would cost ten times as much.
# So have as many characters as this in all.
_LONG_TEXT, _LARGE_CORPUS = 600, 1 << 24
_CHARACTER_GRAMS = range(2, 6)
# Bounds on memory: the characters hashed at once, those read of a text, and those learnt from.
_CHUNK, _LONGEST_TEXT, _SAMPLE = 1 << 19, 1 << 18, 1 << 24
# A text keeps only its heaviest terms, so that a book does not set the size of its whole batch.
MOST_TERMS = 2048

_SPACE, _LETTER, _ALONE = range(3)
# Scripts that put no spaces between words. Each of their characters counts as a word.
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")

# Saved models hold these hashes, so neither the numbers nor their use may change.
_BASE, _MIXER = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9


def _vector_of(dtype: type) -> Coerce:
    return Coerce(lambda values: np.asarray(values, dtype).reshape(-1))


class Vocabulary(Part, family="vocabulary"):
    """What a model has learnt of how to cut up text. Files hold the members of a family."""


class Terms(Vocabulary):
    """The n-grams that a model knows, with a weight for each.

    A term is a word, two neighbouring words, or two to five characters, without regard to case.

    Attributes:
        hashes: Each term's, in order. Those of characters are odd, and those of words even.
        idf: The inverse document frequency of each.

    Example:
        >>> from lamina.data.ngrams import Terms
        >>> terms = Terms.of_texts(["a red card", "a red car", "no card"])
        >>> [bag.shape[1] for bag in terms.encode(["red", "unheard of"])]
        [2, 2]
    """

    hashes: Annotated[Any, _vector_of(np.uint32)]
    idf: Annotated[Any, _vector_of(np.float32)]

    def check(self) -> None:
        if not 0 < len(self.hashes) == len(self.idf):
            raise ConfigError("Terms needs at least one hash, and one idf for each.")

    @classmethod
    def of_texts(cls, texts: Sequence[str], size: int = 100_000) -> "Terms":
        """The `size` terms that most of the texts hold, among those that are in two or more."""
        total = sum(min(len(text), _LONGEST_TEXT) for text in texts)
        characters = total <= min(_LONG_TEXT * len(texts), _LARGE_CORPUS)
        if (budget := _SAMPLE // 2 if characters else 2 * _SAMPLE) < total:
            order = np.random.default_rng(0).permutation(len(texts))
            texts = [texts[i] for i in order[: len(texts) * budget // total]]
        found = [hashes for _, _, hashes, _ in _counted(texts, characters)]
        hashes, counts = np.unique(np.concatenate([*found, [0]]), return_counts=True)
        kept = max(1, min(size, np.count_nonzero(counts > 1)))
        common = np.sort(np.argsort(-counts, kind="stable")[:kept])
        return cls(hashes[common], 1 + np.log((1 + len(texts)) / (1 + counts[common])))

    def __len__(self) -> int:
        return len(self.hashes)

    def __repr__(self) -> str:
        return f"<Terms: {len(self):,}>"

    def encode(self, texts: Sequence[str], most: int = MOST_TERMS) -> list[np.ndarray]:
        """For each text, the rows `[index, weight]` of its `most` heaviest terms.

        The weights of its words have a norm of 1, and so have those of its characters. A text with
        no known term gets one row of zeros.
        """
        bags: list[np.ndarray] = []
        for count, rows, hashes, counts in _counted(texts, self._has_characters):
            places = np.searchsorted(self.hashes, hashes).clip(max=len(self) - 1)
            known = self.hashes[places] == hashes
            rows, places = rows[known], places[known]
            weights = (1 + np.log(counts[known])) * self.idf[places]
            groups = 2 * rows + (hashes[known] & 1)
            weights /= np.sqrt(np.bincount(groups, weights * weights))[groups]
            pairs = np.stack([places, weights], axis=1).astype(np.float32)
            ends = np.searchsorted(rows, np.arange(1, count))
            bags += (_heaviest(bag, most) for bag in np.split(pairs, ends))
        return bags

    def encode_one(self, text: str, most: int) -> np.ndarray:
        """What `encode` gives for one text, but flat and perhaps empty, in a tenth of the time."""
        spaced = _spaced(text)
        codes = spaced.encode("utf-32-le", "surrogatepass")
        if spaced.isascii():
            kinds = spaced.encode().translate(_ascii_kinds())
        else:
            kinds = bytes(map(_kind, map(ord, spaced)))
        pairs = weigh_terms(codes, kinds, self.hashes, self.idf, self._has_characters, most)
        return np.frombuffer(pairs, np.float32)

    @functools.cached_property
    def _has_characters(self) -> bool:
        return bool((self.hashes & 1).any())

    def padded(self, texts: Sequence[str], width: int) -> np.ndarray:
        """`encode` as one array `(texts, width, 2)`. Padding has a weight of 0."""
        array = np.zeros((len(texts), width, 2), np.float32)
        for row, bag in zip(array, self.encode(texts, width), strict=True):
            row[: len(bag)] = bag
        return array


def is_free_text(values: Sequence[str]) -> bool:
    """Whether a column's values read as sentences or phrases, and not as categories or codes."""
    sample = [value for value in values[:: max(1, len(values) // 1000)] if value.strip()]
    distinct = list(dict.fromkeys(value[:1000] for value in sample))
    if len(distinct) < 8 or len(distinct) < 0.3 * len(sample):
        return False
    codes, kinds, rows = _characters(distinct)
    starts = _words(kinds)[0]
    worded = np.array([chr(code).isalpha() for code in codes[starts]], bool)
    return bool(np.bincount(rows[starts[worded]], minlength=len(distinct)).mean() >= 3)


def _heaviest(bag: np.ndarray, most: int) -> np.ndarray:
    if len(bag) > most:
        return bag[np.argsort(-bag[:, 1], kind="stable")[:most]]
    return bag if len(bag) else np.zeros((1, 2), np.float32)


def _counted(
    texts: Sequence[str], characters: bool
) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
    """For each chunk: its number of texts; and each distinct term's text, hash and count."""
    sizes = np.cumsum([min(len(text), _LONGEST_TEXT) + 2 for text in texts], dtype=np.int64)
    starts = np.flatnonzero(np.diff(sizes // _CHUNK, prepend=-1)).tolist()
    for start, stop in zip(starts, [*starts[1:], len(texts)], strict=False):
        keys = [
            rows.astype(np.uint64) << 32 | _mixed(hashes) >> 33 << 1 | odd
            for rows, hashes, odd in _grams(texts[start:stop], characters)
        ]
        distinct, counts = np.unique(np.concatenate(keys), return_counts=True)
        yield stop - start, (distinct >> 32).astype(np.int64), distinct.astype(np.uint32), counts


def _grams(texts: Sequence[str], characters: bool) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
    """For each kind of term: the text and hash of every occurrence, and whether of characters."""
    codes, kinds, rows = _characters(texts)
    # With running sums of a polynomial hash, any stretch's hash takes a subtraction and a product.
    powers, inverses = (
        np.cumprod(np.full(len(codes), base, np.uint64)) for base in (_BASE, pow(_BASE, -1, 2**64))
    )
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(codes * powers)])
    starts, stops = _words(kinds)
    words, owners = (sums[stops] - sums[starts]) * inverses[starts], rows[starts]
    yield owners, words, 0
    inside = owners[1:] == owners[:-1]
    yield owners[1:][inside], (_mixed(words[:-1]) + words[1:])[inside], 0
    for n in _CHARACTER_GRAMS if characters else ():
        starts = np.flatnonzero(rows[n - 1 :] == rows[: max(0, len(rows) - n + 1)])
        yield rows[starts], (sums[starts + n] - sums[starts]) * inverses[starts], 1


def _spaced(text: str) -> str:
    """In one form and letter case, with single spaces, and one at both ends."""
    folded = unicodedata.normalize("NFKC", text[:_LONGEST_TEXT]).casefold()
    return f" {' '.join(folded.split())} "


def _characters(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each character's code, kind and text."""
    spaced = [_spaced(text) for text in texts]
    codes = np.frombuffer("".join(spaced).encode("utf-32-le", "surrogatepass"), "<u4")
    present = np.flatnonzero(np.bincount(codes))
    kinds = np.zeros(present[-1] + 1, np.uint8)
    kinds[present] = [_kind(code) for code in present.tolist()]
    return codes, kinds[codes], np.repeat(np.arange(len(spaced)), [len(text) for text in spaced])


@functools.cache
def _kind(code: int) -> int:
    character = chr(code)
    if character == " ":
        return _SPACE
    spelt = unicodedata.category(character)[0] in "LMN"
    return (
        _LETTER if spelt and not unicodedata.name(character, "").startswith(_UNSPACED) else _ALONE
    )


@functools.cache
def _ascii_kinds() -> bytes:
    return bytes(map(_kind, range(256)))


def _words(kinds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each word starts and stops. A punctuation mark or a symbol is a word of its own."""
    joined = (kinds[1:] == _LETTER) & (kinds[:-1] == _LETTER)
    starts, stops = (np.flatnonzero((k != _SPACE) & ~joined) + 1 for k in (kinds[1:], kinds[:-1]))
    return starts, stops


def _mixed(hashes: np.ndarray) -> np.ndarray:
    hashes = (hashes ^ hashes >> 31) * np.uint64(_MIXER)
    return (hashes ^ hashes >> 29) * np.uint64(_BASE)  # type: ignore[no-any-return]
