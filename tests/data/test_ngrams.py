"""Texts as bags of n-grams."""

import numpy as np
import pytest

from lamina.data.ngrams import Terms, is_free_text

TEXTS = ["my card is lost", "is my card new", "a new pin", "lost my pin", "a card a card", "new"]


def test_the_weights_are_scikit_learns():
    text = pytest.importorskip("sklearn.feature_extraction.text")
    options = {"min_df": 2, "sublinear_tf": True}
    words = text.TfidfVectorizer(token_pattern=r"\w+", ngram_range=(1, 2), **options)
    characters = text.TfidfVectorizer(analyzer="char", ngram_range=(2, 5), **options)
    spaced = [f" {one} " for one in TEXTS]
    expected = np.hstack([one.fit_transform(spaced).toarray() for one in (words, characters)])
    terms = Terms.of_texts(TEXTS)
    found = np.zeros((len(TEXTS), len(terms)))
    for row, bag in zip(found, terms.encode(TEXTS), strict=True):
        row[bag[:, 0].astype(int)] = bag[:, 1]
    assert found.shape == expected.shape
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=1e-6)


def test_a_text_is_encoded_alone_whatever_its_case_spacing_and_form():
    terms = Terms.of_texts(["Café STRASSE", "café straße"])
    alone = terms.encode(["café strasse"])[0]
    among = terms.encode(["", "x" * 600_000, " CAFE\u0301\n\tStraße ", "\ud800"])
    np.testing.assert_array_equal(among[2], alone)
    assert among[0].tolist() == among[3].tolist() == [[0, 0]]
    assert terms.encode([]) == []


def test_hashes_stay_as_saved_models_hold_them():
    assert Terms.of_texts(["a b", "a b"]).hashes[:3].tolist() == [57641090, 179345956, 313436519]


def test_long_texts_use_words_and_a_script_without_spaces_has_words_too():
    terms = Terms.of_texts(["東京 tokyo " * 100] * 2)
    assert len(terms) == 6  # 東, 京 and tokyo, and each with the next.
    assert terms.padded(["東京", "tokyo"], 4)[..., 1].astype(bool).sum(axis=1).tolist() == [3, 1]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("I lost card number {}", True),
        ("カードを{}枚なくした", True),
        ("ID-{}", False),
        ("2024-01-{} 10:30:00", False),
        ("the same long category name", False),
    ],
)
def test_free_text_is_told_from_codes(pattern, expected):
    assert is_free_text([pattern.format(n) for n in range(30)]) == expected
